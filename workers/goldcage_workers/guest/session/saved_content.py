"""Sends the blocks of a file that differ from those of the last export."""

import errno
import os
import struct
from collections.abc import Callable, Iterator

from .saved_format import BLOCK, ERASE, SPAN, Writer, runs

MAX_BLIND_BYTES = 16 << 30
"""gVisor cannot tell where a file's holes are, so they are read. This many, beyond the disk."""

_DIGEST = struct.Struct("=Qq")
"""A block's number and hash. Blocks of zeros have none."""
_ZERO_BLOCK = bytes(BLOCK)


class Content:
    """Reads the files of one export. `pause` keeps the session's commands going meanwhile."""

    def __init__(self, layer: Writer, disk_bytes: int, pause: Callable[[], None]) -> None:
        self._layer, self._pause = layer, pause
        self._blind_room = disk_bytes + MAX_BLIND_BYTES
        self.grown = 0
        """About how many more bytes the files take once this layer is applied, if none goes."""

    def send(self, fd: int, size: int, before: bytes, begin: Callable[[], None]) -> bytes:
        """Returns the digests, given the last ones. `begin` is called before each record."""
        old, new = dict(_DIGEST.iter_unpack(before)), bytearray()
        for number, data in self._blocks(fd, size):
            digest, was = hash(data), old.pop(number, None)
            new += _DIGEST.pack(number, digest)
            if digest != was:
                begin()
                self._send_block(number * BLOCK, data, was is not None)
        for number in old:
            begin()
            self._layer.record(ERASE, SPAN.pack(number * BLOCK, BLOCK))
        return bytes(new)

    def _send_block(self, offset: int, data: bytes, had_any: bool) -> None:
        at = 0
        for start, end in (*runs(data), (BLOCK, BLOCK)):
            if had_any and start > at:
                self._layer.record(ERASE, SPAN.pack(offset + at, start - at))
            if end > start:
                self._layer.write(offset + start, data[start:end])
                self.grown += 0 if had_any else end - start
            at = end

    def _blocks(self, fd: int, size: int) -> Iterator[tuple[int, bytes]]:
        """Yields those that are not all zeros. What the file has lost meanwhile counts as zeros."""
        offset, seeks = 0, size > BLOCK
        while offset < size:
            if seeks:
                try:
                    offset = os.lseek(fd, offset, os.SEEK_DATA) // BLOCK * BLOCK
                except OSError as error:
                    if error.errno == errno.ENXIO:
                        return
                    seeks = False
                    self._blind_room -= size
                    if self._blind_room < 0:
                        raise OSError(errno.EOVERFLOW, "") from None
            if offset >= size or not (data := os.pread(fd, min(BLOCK, size - offset), offset)):
                return
            if not _ZERO_BLOCK.startswith(data):
                yield offset // BLOCK, data
            offset += BLOCK
            self._pause()
