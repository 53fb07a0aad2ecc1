"""A job's log: both streams in one Redis string, in the order written.

Each entry is a stream's number (one byte), a length (four, big-endian) and that many bytes.
The live log and the result's `stdout` and `stderr` are the same stored bytes.
"""

import struct
from collections.abc import Iterator

from goldcage_core.contract.result import STREAMS, Stream

_HEADER = struct.Struct(">BI")
_NUMBERS = range(1, 9)
"""Those past `STREAMS` are kept for later releases' streams, whose entries are passed over."""


def entry(stream: Stream, data: bytes) -> bytes:
    return _HEADER.pack(STREAMS.index(stream) + 1, len(data)) + data


class LogReader:
    """Reads a log from pieces that may end anywhere."""

    def __init__(self) -> None:
        self.offset = 0
        self._buffer = bytearray()

    @property
    def consumed(self) -> int:
        """Where the next entry starts."""
        return self.offset - len(self._buffer)

    def feed(self, data: bytes) -> Iterator[tuple[Stream, bytes]]:
        self.offset += len(data)
        self._buffer += data
        while len(self._buffer) >= _HEADER.size:
            number, size = _HEADER.unpack_from(self._buffer)
            end = _HEADER.size + size
            if len(self._buffer) < end:
                return
            content = bytes(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
            if number not in _NUMBERS:
                raise IndexError("the entry names no stream")
            if content and number <= len(STREAMS):
                yield STREAMS[number - 1], content
