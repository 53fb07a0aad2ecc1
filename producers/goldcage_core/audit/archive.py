"""Where segments are kept: `CHAIN/FIRST_SEQ.jsonl`."""

import errno
import filecmp
import os
import re
import tempfile
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol

from goldcage_core.errands import progress
from goldcage_core.errors import Unavailable
from goldcage_core.objectstore.base import CHUNK
from goldcage_core.objectstore.folder import SYNC_SECONDS, sync
from goldcage_core.patience import Source

FILE_MODE, FOLDER_MODE = 0o640, 0o750

_SEGMENT = re.compile(r"[0-9]{12}\.jsonl")


def segment_name(first: int) -> str:
    return f"{first:012}.jsonl"


class Archive(Protocol):
    """A place that keeps the log's segments.

    Each call raises `OSError` if the archive cannot be used.
    """

    def chains(self) -> list[str]: ...

    def segments(self, chain: str) -> list[str]: ...

    def open(self, chain: str, name: str) -> BinaryIO: ...

    def put(self, chain: str, segment: Path) -> None:
        """Keeps the segment durably. Safe to repeat, and never replaces a different one."""


class Folder:
    """An archive in a folder of this host."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def chains(self) -> list[str]:
        return [
            name
            for name in _names(self.path)
            if not name.startswith((".", "lost+found")) and (self.path / name).is_dir()
        ]

    def segments(self, chain: str) -> list[str]:
        return [name for name in _names(self.path / chain) if _SEGMENT.fullmatch(name)]

    def open(self, chain: str, name: str) -> BinaryIO:
        return (self.path / chain / name).open("rb")

    def put(self, chain: str, segment: Path) -> None:
        # It may be a shared folder, whose mount can hang.
        silent = partial(Unavailable, f"the archive {self.path} does not answer; check its mount")
        source = Source("the store", str(self.path), 0, silent)
        source.request(partial(self._put, chain, segment), chain, slow=SYNC_SECONDS)

    def _put(self, chain: str, segment: Path) -> None:
        target = self.path / chain / segment.name
        self.path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        target.parent.mkdir(FOLDER_MODE, exist_ok=True)
        if not target.exists():
            _copy(segment, target)
        elif target.samefile(segment) or not filecmp.cmp(segment, target, shallow=False):
            raise FileExistsError(errno.EEXIST, "is in the way of a segment", str(target))
        sync(target.parent)
        sync(self.path)


def _copy(source: Path, target: Path) -> None:
    descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".")
    try:
        with open(descriptor, "wb") as copy, source.open("rb") as original:
            while data := original.read(CHUNK):
                copy.write(data)
                progress()
            copy.flush()
            os.fchmod(descriptor, FILE_MODE)
            os.fsync(descriptor)
        os.rename(draft, target)
    finally:
        Path(draft).unlink(missing_ok=True)


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except FileNotFoundError:
        return []
