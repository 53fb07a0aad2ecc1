"""Reads the entries of a tar archive that a sandbox made, in flat memory.

`tarfile.open` would expand compressed and sparse members, hold an extended header of any size, and
take a cut archive for a whole one. The agent writes plain GNU entries, so only those are read.
"""

import os
import sys
import tarfile
from collections.abc import Iterator
from typing import BinaryIO

from goldcage_core.errors import GoldcageError

MAX_ENTRIES = 1_000_000
MAX_NAME_BYTES = 4096

_PIECE = 1 << 20
_LONG = {tarfile.GNUTYPE_LONGNAME: "name", tarfile.GNUTYPE_LONGLINK: "linkname"}
_EMPTY = (
    *(tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE),
    *(tarfile.FIFOTYPE, tarfile.CHRTYPE, tarfile.BLKTYPE),
)

Entry = tuple[tarfile.TarInfo, Iterator[bytes]]
"""A header, and its content, which can be read until the next entry is asked for."""


def entries(archive: BinaryIO) -> Iterator[Entry]:
    """Yields each entry. Raises `GoldcageError` where the archive is not as the agent makes it."""
    for _ in range(MAX_ENTRIES + 1):
        if not (entry := _header(archive)):
            while archive.read(_PIECE):  # Its source checks its digest at the end.
                pass
            return
        content = _content(archive, entry.size)
        yield entry, content
        for _unread in content:
            pass
    raise GoldcageError(f"the folder has over {MAX_ENTRIES:,} entries; ask for a part of it")


def malformed(fault: str) -> GoldcageError:
    return GoldcageError(f"the sandbox's archive {fault}, so the rest of it was not saved")


def _header(archive: BinaryIO) -> tarfile.TarInfo | None:
    long: dict[str, str] = {}
    while any(block := _exactly(archive, tarfile.BLOCKSIZE)):
        try:
            entry = tarfile.TarInfo.frombuf(block, sys.getfilesystemencoding(), "surrogateescape")
        except tarfile.HeaderError:
            raise malformed("has a damaged header") from None
        field = _LONG.get(entry.type)
        if field and field not in long and 0 < entry.size <= MAX_NAME_BYTES + 1:
            long[field] = os.fsdecode(b"".join(_content(archive, entry.size)).partition(b"\0")[0])
        elif entry.size >= 0 if entry.type == tarfile.REGTYPE else _is_empty(entry):
            entry.name = long.get("name", entry.name)
            entry.linkname = long.get("linkname", entry.linkname)
            return entry
        else:
            raise malformed("has an entry that no folder could hold")
    return None


def _is_empty(entry: tarfile.TarInfo) -> bool:
    return entry.type in _EMPTY and not entry.size


def _content(archive: BinaryIO, size: int) -> Iterator[bytes]:
    for at in range(0, size, _PIECE):
        yield _exactly(archive, min(_PIECE, size - at))
    _exactly(archive, -size % tarfile.BLOCKSIZE)


def _exactly(archive: BinaryIO, count: int) -> bytes:
    if len(data := archive.read(count)) < count:
        raise malformed("is cut short")
    return data
