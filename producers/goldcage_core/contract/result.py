"""What a finished job gives back."""

import io
import os
import posixpath
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import datetime
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, BinaryIO, Literal

from goldcage_core.contract.displays import Display
from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.missing_files import Absences, MissingFile
from goldcage_core.contract.modes import MODE_BITS
from goldcage_core.contract.status import Risk, Status

Stream = Literal["stdout", "stderr"]
STREAMS: tuple[Stream, Stream] = ("stdout", "stderr")


@dataclass(frozen=True, kw_only=True)
class LogChunk:
    """A piece of a job's output. A character is never split between two."""

    stream: Stream
    data: bytes
    attempt: int
    offset: int | None = None
    """Of a `Process`'s output: how many bytes of its stream came before `data`."""
    dropped: int = 0
    """Of a `Process`'s output: how many bytes just before `data` this reader will never get."""

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What an attempt used, or a session beside its steps. The runtime's overhead is included."""

    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    memory_mb_seconds: float = 0
    """The sandbox's `memory_mb`, times the seconds held. A step's is counted as its session's."""
    session_seconds: float = 0
    egress_bytes: int = 0
    """Sent and received."""
    stored_bytes: int = 0
    """The output and files that were kept."""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One worker's try at a job. Times are on Redis's clock."""

    number: int
    worker: str
    ending: Status
    claimed_at: datetime
    began_at: datetime | None
    """None if the action never began, and so had no effect."""
    ended_at: datetime | None
    exit_code: int | None = None
    error: str | None = None
    usage: Usage = Usage()
    """If its worker was lost, this is as of the last heartbeat."""


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Seconds spent in each stage of the last attempt, and from submission to the end."""

    queued: float = 0
    start: float = 0
    run: float = 0
    collect: float = 0
    total: float = 0
    suspended: float = 0
    """How long the sandbox stood still because its worker could not reach Redis."""


@dataclass(frozen=True, kw_only=True)
class Cut:
    """The bytes that were dropped from the middle of a stream or a value."""

    offset: int
    """How many of the kept bytes come before them."""
    size: int

    def __str__(self) -> str:
        return f"{self.size:,} bytes were dropped after the first {self.offset:,}"


@dataclass(frozen=True, kw_only=True)
class EgressDecision:
    """What the proxy decided of an action's connections to one place. Alike ones are merged."""

    host: str
    port: int
    allowed: bool
    reason: str
    secrets: tuple[str, ...] = ()
    """The names of those that the proxy put in."""
    connections: int = 1
    bytes_sent: int = 0
    bytes_received: int = 0


@dataclass(frozen=True, kw_only=True)
class ExceptionInfo:
    """What a cell raised. A long message or traceback loses its middle."""

    name: str
    """Its class's, such as `ValueError`."""
    message: str
    traceback: str
    """As Python prints it, without colour."""


@dataclass(frozen=True)
class FileInfo:
    """An entry of a folder in a session. A link is not followed."""

    name: str
    kind: Literal["file", "directory", "link", "other"]
    size: int


def archive_name(folder: str) -> str:
    """Names the file that one of an action's `output_folders` comes back as."""
    return f"{posixpath.normpath(folder)}.tar"


class Pieces(io.RawIOBase):
    """A file over pieces that are fetched as they are read."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = iter(pieces)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._rest:
            self._rest = memoryview(next(self._pieces, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


_NO_ABSENCES = Absences()


class Files(Mapping[str, bytes]):
    """The files that an action returned. Large ones are fetched when they are read."""

    def __init__(
        self,
        sources: Mapping[str, Callable[[], Iterable[bytes]]] | None = None,
        absences: Absences | None = None,
        modes: Mapping[str, str] | None = None,
    ) -> None:
        self._modes = modes or {}
        self._sources = sources or {}
        self._absences = absences or _NO_ABSENCES

    def _read(self, name: str) -> Iterable[bytes]:
        if name not in self._sources:
            raise MissingFile(name, self._absences.why(str(name), self._sources))
        return self._sources[name]()

    def __getitem__(self, name: str) -> bytes:
        return b"".join(self._read(name))

    def __contains__(self, name: object) -> bool:
        return name in self._sources

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)

    def __repr__(self) -> str:
        return f"Files({list(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy holds the content itself."""
        return Files, (
            {name: partial(tuple, [data]) for name, data in self.items()},
            self._absences,
            self._modes,
        )

    def open(self, name: str) -> BinaryIO:
        """Opens the file as a stream, which is read in flat memory."""
        return io.BufferedReader(Pieces(self._read(name)))

    def save(self, name: str, path: str | os.PathLike[str]) -> None:
        """Writes the file to `path`, in flat memory, with the mode that it had in the sandbox.

        It opens the file to nobody whom the umask, or an earlier file there, keeps out.
        """
        with self.open(name) as source:
            source.peek()  # type: ignore[attr-defined]  # An expired job must not empty `path`.
            with open(path, "wb") as target:
                if name in self._modes and os.path.isfile(path):  # Not of a device, say.
                    now = os.fstat(target.fileno()).st_mode
                    allowed = (now | (now & 0o444) >> 2) & MODE_BITS
                    with suppress(PermissionError):  # It is another user's file.
                        os.fchmod(target.fileno(), int(self._modes[name], 8) & allowed | 0o600)
                shutil.copyfileobj(source, target)

    def save_folder(self, name: str, path: str | os.PathLike[str]) -> dict[str, str]:
        """Merges one of the action's `output_folders` into the folder `path`, in flat memory.

        Gives the paths that were left out, such as links that lead outside, each with the reason.
        """
        from goldcage_core.contract import saving  # Most programs never need tarfile.

        if (archive := archive_name(name)) not in self:
            why = self._absences.errors.get(f"{posixpath.normpath(name)}/")
            raise MissingFile(archive, why or "name the folder in `output_folders`")
        with self.open(archive) as source:
            return saving.save(source, Path(path), folder_only=True)


@dataclass(frozen=True, kw_only=True)
class Result:
    """A job's one final result. A failed action is a result too, and raises nothing."""

    job_id: str
    status: Status
    key: str | None = None
    exit_code: int | None = None
    limit: str | None = None
    """Of a job that timed out: `cpu` for its `cpu_timeout`, or `wall` for its `timeout`."""
    stdout: bytes = b""
    stderr: bytes = b""
    truncated: bool = False
    cuts: Mapping[str, Cut] = field(default_factory=dict)
    """What is missing from `stdout`, `stderr` or `value`, by that name."""
    files: Files = field(default_factory=Files)
    file_modes: Mapping[str, str] = field(default_factory=dict)
    """The modes of those `files` that did not have 644, such as `755`."""
    file_errors: Mapping[str, str] = field(default_factory=dict)
    skipped_files: list[str] = field(default_factory=list)
    """The first dot files and folders that a wildcard in `outputs` passed over."""
    error: str | None = None
    """Why the fleet, not the action, ended the job."""
    risk: Risk
    reasons: list[str] = field(default_factory=list)
    lowered_limits: Mapping[str, float] = field(default_factory=dict)
    """The options whose defaults its profile lowered, each with the value that it ran with."""
    runtime: str | None = None
    image: str | None = None
    """The digest of the image that it ran on."""
    shared_kernel: bool = False
    egress: list[EgressDecision] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    timings: Timings = Timings()
    usage: Usage = Usage()
    """The last attempt's, as its worker reported it at the end."""
    trace_id: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    index: int | None = None
    """The action's place in a `map`, from 0."""
    session: str | None = None
    """The id of the session that it was a step of."""
    value: str | None = None
    """The `repr` of a Python step's last expression, unless that was None."""
    figures: tuple[bytes, ...] = field(default=(), repr=False)
    """The matplotlib figures that a Python step drew, as PNG."""
    figures_dropped: int = 0
    """How many more it drew, which were past the limits or could not be rendered."""
    displays: tuple[Display, ...] = field(default=(), repr=False)
    """A Python step's rich outputs in order, its figures among them."""
    displays_dropped: int = 0
    """How many more it made, which were past the limits or could not be rendered."""
    value_display: int | None = None
    """The index in `displays` of the one that shows the step's own value, if there is one."""
    exception: ExceptionInfo | None = None
    """What a Python step raised, unless that was `SystemExit`."""
    variables_lost: bool = False
    """Whether the step's interpreter had to start afresh. Its files are as they were."""

    def __post_init__(self) -> None:
        absences = Absences(self.status, self.file_errors, self.skipped_files)
        object.__setattr__(self, "files", Files(self.files._sources, absences, self.file_modes))

    @property
    def stdout_text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def stderr_text(self) -> str:
        return self.stderr.decode(errors="replace")

    def to_json(self) -> dict[str, Any]:
        """Gives a flat object, ready for `json.dumps`, with the files' content in it."""
        return {each.name: _plain(getattr(self, each.name)) for each in fields(self)}


def at_index(result: Result, index: int) -> Result:
    """Copies a result for its place in a `map`, at a tenth of the cost of `replace`."""
    copy = object.__new__(Result)
    vars(copy).update(vars(result), index=index)
    return copy


def _plain(value: object) -> object:
    if type(value) in (str, int, float, bool, NoneType):  # Most are, and the gateway waits on this.
        return value
    match value:
        case bytes():
            return to_content(value)
        case datetime():
            return value.isoformat(timespec="milliseconds")
        case Status() | Risk():
            return value.value
        case Display():
            return value.to_json()
        case Attempt() | Cut() | EgressDecision() | ExceptionInfo() | Timings() | Usage():
            return _plain(vars(value))
        case Mapping():
            return {name: _plain(item) for name, item in value.items()}
        case list() | tuple():
            return [_plain(item) for item in value]
    return value
