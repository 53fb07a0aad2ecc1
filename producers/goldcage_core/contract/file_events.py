"""What a watch reports, and the reading of it from its job's standard output.

Each line is a JSON object. The first is `READY`, and the others are events. Any process of the
sandbox could have written them, so each is checked.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from goldcage_core.contract.tolerance import OrUnknown

READY = b'{"kind":"ready","version":1}'
MAX_LINE = 1 << 16
"""Room for two of the longest paths, with every byte escaped."""


def _inside(path: str) -> str:
    if path != "." and ("\0" in path or {"", ".", ".."} & {*path.split("/")}):
        raise ValueError("is not a plain relative path")
    return path


_Path = Annotated[str, AfterValidator(_inside)]


class FileEvent(BaseModel):
    """A change under a watched folder. An `overflow` says that some were missed, so look again."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Annotated[Literal["create", "write", "remove", "rename", "chmod", "overflow"], OrUnknown]
    path: _Path
    """Relative to the watched folder, which is itself `.`. What is not UTF-8 has escapes."""
    is_directory: bool = False
    old_path: _Path | None = None
    """What a `rename` changed it from."""


class EventDecoder:
    """Turns a watch's output, in pieces of any size, into events. It does no I/O."""

    def __init__(self) -> None:
        self.ready = False
        """Whether the watch has said that it is in force."""
        self._line = b""
        self._skipping = False

    def feed(self, data: bytes, *, after_gap: bool = False) -> list[FileEvent]:
        """Gives the events that `data` completes. What cannot be read counts as an overflow."""
        found: list[FileEvent | None] = []
        if after_gap:
            found.append(None)
            self._line, self._skipping, self.ready = b"", True, True
        *lines, self._line = (self._line + data).split(b"\n")
        for line in lines:
            if self._skipping:
                self._skipping = False
            elif not self.ready and line == READY:
                self.ready = True
            else:
                found.append(_event(line))
        if len(self._line) > MAX_LINE:
            found += [] if self._skipping else [None]
            self._line, self._skipping = b"", True
        return [
            event or FileEvent(kind="overflow", path=".")
            for place, event in enumerate(found)
            if event or not place or found[place - 1]
        ]


def _event(line: bytes) -> FileEvent | None:
    try:
        return FileEvent.model_validate_json(line, strict=True) if len(line) <= MAX_LINE else None
    except ValidationError:
        return None
