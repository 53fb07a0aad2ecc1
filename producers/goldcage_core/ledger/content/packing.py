"""Lays an action out for storage: its spec, the pieces for Redis, the files for the store."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from goldcage_core.contract.action import Action
from goldcage_core.contract.content import TOO_LARGE, OnDisk, Streamed, pieces
from goldcage_core.contract.options import MAX_FILE_BYTES, MIB, Options
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.content.overflow import IN_REDIS, LARGE
from goldcage_core.ledger.content.reader import PIECE, ContentReader, Tally, split
from goldcage_core.ledger.records import Part, ProcessSpec

_DESCRIBED = {*Options.model_fields, "kind", "argv", "module", "unpack", "output_folders"}
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@dataclass(frozen=True)
class StoredContent(Streamed):
    """An input that a job or an upload has already, in Redis or in the store."""

    content_reader: ContentReader
    part: Part

    def __len__(self) -> int:
        return self.part.size

    def pieces(self) -> Iterator[bytes]:
        return self.content_reader.read(self.part)


class Packed:
    """An action as it is stored.

    The spec says nothing of where content is kept, so neither does the action's digest. In that,
    `unbound` replaces what a snapshot has filled in.
    """

    def __init__(
        self,
        action: Action,
        *,
        has_store: bool,
        process: ProcessSpec | None = None,
        unbound: Mapping[str, object] | None = None,
    ) -> None:
        self.fields: dict[str, bytes] = {}
        """Of the job's input hash."""
        self.large: dict[int, tuple[Part, bytes | Streamed]] = {}
        self._has_store, self._in_redis = has_store, 0

        laid = sum(map(len, action.files.values()))
        if laid > max(action.disk_mb * MIB, MAX_FILE_BYTES):
            raise InvalidAction(
                f"{laid:,} bytes do not fit the sandbox; raise disk_mb", field="files"
            )
        # Defaults are left out and names sorted, so that equal actions have equal digests,
        # also after a release adds an option.
        spec = action.model_dump(mode="json", include=_DESCRIBED, exclude_defaults=True)
        spec["source"] = self._part(0, action.source)
        if action.stdin is not None:
            spec["stdin"] = self._part(1, action.stdin)
        if action.files:
            named = enumerate(sorted(action.files), 2)
            spec["files"] = {name: self._part(slot, action.files[name]) for slot, name in named}
        if process:
            spec["process"] = process.model_dump(mode="json", exclude_defaults=True)
        digested = {**spec, **(unbound or {})}
        text = _encode(digested).encode()
        self.digest = hashlib.sha256(text).hexdigest()
        if action.modes:  # Not in the digest, which a local file's mode was never a part of.
            spec["modes"] = action.modes
        # A worker must know which defaults were given, as no ceiling may lower those.
        spec = action.given_json() | spec
        self.fields["spec"] = text if spec == digested else _encode(spec).encode()

    def content(self, slot: int) -> Iterator[bytes]:
        """Yields a large file's pieces. It raises after the last if they are not the spec's."""
        part, content = self.large[slot]
        if isinstance(content, OnDisk):  # It checks itself.
            yield from content.pieces()
            return
        tally = Tally(pieces(content))
        yield from tally
        if tally.part(slot) != part:
            raise InvalidAction("one changed while it was being sent; send it again", field="files")

    def _part(self, slot: int, content: bytes | Streamed) -> dict[str, Any]:
        size = len(content)
        if self._has_store and (size > LARGE or self._in_redis + size > IN_REDIS):
            if isinstance(content, StoredContent):
                part = content.part.model_copy(update={"slot": slot})
            elif isinstance(content, OnDisk):
                part = Part(slot=slot, size=size, sha256=content.sha256)
            else:
                tally = Tally(pieces(content))
                for _ in tally:
                    pass
                part = tally.part(slot)
            self.large[slot] = part, content
            return part.model_dump()
        self._in_redis += size
        if self._in_redis > MAX_FILE_BYTES:
            raise InvalidAction(f"too large; {TOO_LARGE}", field="files")
        if isinstance(content, bytes) and 0 < size <= PIECE:
            self.fields[f"{slot}:0"] = content
            return {"slot": slot, "size": size, "sha256": hashlib.sha256(content).hexdigest()}
        return split(slot, pieces(content), self.fields.__setitem__).model_dump()
