"""An image's stored file: its EROFS file in pieces, which are fetched side by side.

It starts with an index, whose hash names the stored file. The index has the length and the hash of
each piece, and the pieces follow it, each under zstd.
"""

import hashlib
import itertools
import os
import shutil
import stat
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import zstandard

from goldcage_core.errors import HostError
from goldcage_core.explain import quote
from goldcage_core.objectstore import ObjectStore, parallel
from goldcage_core.patience import check
from goldcage_workers.images.erofs import writer
from goldcage_workers.images.erofs.layout import Node
from goldcage_workers.images.erofs.trees import Folder
from goldcage_workers.images.unpack import KEEP_FREE

PIECE = 8 << 20
"""Bytes of the EROFS file in each piece."""
WIDTH = min(16, 2 * (os.cpu_count() or 1))
"""Pieces on their way at a time. Each is in memory only as it is stored."""

_MARK = b"goldcage-image\0\2"
_HEAD = struct.Struct("<16sQI")
"""`_MARK`, the size of the EROFS file, and that of a piece."""
_ENTRY = struct.Struct("<I32s")
_MAX_PIECES, _MAX_PIECE = 1 << 20, 16 << 20
_STEP = 1 << 20


class Damaged(Exception):
    """The store does not hold what the stored file's name says."""


class _Harmless(Folder):
    """A tree that will be the same once it is unpacked."""

    def children(self, folder: Node) -> Iterator[tuple[bytes, Node]]:
        for name, node in super().children(folder):
            if stat.S_ISREG(node.mode) and node.mode & (stat.S_ISUID | stat.S_ISGID):
                raise HostError(f"{quote(os.fsdecode(name))} is setuid; build the image without")
            yield name, node


def pack(rootfs: Path, packed: IO[bytes]) -> None:
    """Writes the EROFS file that is to be stored."""
    writer.write(_Harmless(rootfs), packed.fileno())


def write(packed: IO[bytes], stored: IO[bytes]) -> str:
    """Writes the stored file of an EROFS file, and gives its hash."""
    size, compressor = os.fstat(packed.fileno()).st_size, zstandard.ZstdCompressor()
    index = [_HEAD.pack(_MARK, size, PIECE)]
    stored.seek(_HEAD.size + -(-size // PIECE) * _ENTRY.size)
    for at in range(0, size, PIECE):
        check()
        stored.write(piece := compressor.compress(os.pread(packed.fileno(), PIECE, at)))
        index.append(_ENTRY.pack(len(piece), hashlib.sha256(piece).digest()))
    stored.seek(0)
    stored.write(whole := b"".join(index))
    return hashlib.sha256(whole).hexdigest()


def fetch(
    objects: ObjectStore, key: str, sha256: str, packed: Path, moved: Callable[[], None]
) -> None:
    """Makes the EROFS file of a stored file. No piece is used before it is checked.

    Any thread may call `moved`, as bytes arrive. Raises `Damaged` or `Missing`.
    """

    def read(start: int, length: int) -> bytearray:
        whole = bytearray()
        for data in objects.get(key, range(start, start + length)):
            whole += data
            moved()
            check()
        if len(whole) != length:
            raise Damaged
        return whole

    mark, size, step = _HEAD.unpack(head := read(0, _HEAD.size))
    if mark != _MARK or not 0 < size <= step * _MAX_PIECES:
        raise Damaged
    index = head + read(_HEAD.size, -(-size // step) * _ENTRY.size)
    if hashlib.sha256(index).hexdigest() != sha256:
        raise Damaged
    if size > shutil.disk_usage(packed.parent).free - KEEP_FREE:
        raise HostError(f"the image does not fit on the disk of {packed.parent}; free some")
    entries = list(_ENTRY.iter_unpack(index[_HEAD.size :]))
    starts = list(itertools.accumulate((length for length, _ in entries), initial=len(index)))

    def place(number: int) -> None:
        (length, digest), at = entries[number], number * step
        if length > _MAX_PIECE:
            raise Damaged
        if hashlib.sha256(piece := read(starts[number], length)).digest() != digest:
            raise Damaged
        _expand(piece, fd, at, min(at + step, size))
        os.fdatasync(fd)  # So the disk works while the link does.
        moved()

    fd = os.open(packed, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        parallel.each(place, range(len(entries)), objects.source, WIDTH)
    finally:
        os.close(fd)


def _expand(piece: bytearray, fd: int, at: int, end: int) -> None:
    """Writes a piece, which must fill just that part of the file."""
    try:
        with zstandard.ZstdDecompressor().stream_reader(piece) as content:
            while rest := memoryview(content.read(_STEP)):
                if at + len(rest) > end:
                    raise Damaged
                while rest:
                    done = os.pwrite(fd, rest, at)
                    rest, at = rest[done:], at + done
    except zstandard.ZstdError:
        raise Damaged from None
    if at != end:
        raise Damaged
