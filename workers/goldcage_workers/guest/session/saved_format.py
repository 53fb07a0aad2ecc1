"""The form of a snapshot's layer: the changes to a session's files, as a walk through its folders.

It is not a build's tar, in which a file cannot shrink while it is read, or be changed in part.
After `MAGIC` and a version byte, each record is a kind, a length in four bytes, and a body:

    ENTER   a name          go into this folder, which takes the place of anything else
    LEAVE   attributes      go up again; with none, the folder stays as it is
    REMOVE  a name
    CREATE  a name          begin a file that takes the place of whatever is there
    AMEND   a name          begin changes to the file that is there
    WRITE   a `SPAN`        its bytes follow the record, on pages of their own if they fill one
    ERASE   a `SPAN`        these bytes are zeros now
    CLOSE   a `SIZE`, then attributes
    SYMLINK a name, a NUL, the target, a NUL, attributes
    PIPE    a name, a NUL, attributes
    LINK    a name, a NUL, and the path of another name of the same file
    END

Attributes are `ATTRIBUTES`, then for each extended one an `EXTENDED`, its name and its value.
"""

import errno
import struct

from .. import protocol
from ..loop import Exchange
from ..trees import Incoming

MAGIC = b"goldcage-layer"
VERSION = 1
ENTER, LEAVE, REMOVE, CREATE, AMEND, WRITE, ERASE, CLOSE, SYMLINK, PIPE, LINK, END = range(1, 13)

SPAN = struct.Struct(">QI")
SIZE = struct.Struct(">Q")
ATTRIBUTES = struct.Struct(">HIIqIqI")
"""The mode, the user and the group, then the times of access and change in seconds and ns."""
EXTENDED = struct.Struct(">BI")

PAGE = 4096
ZERO_PAGE = bytes(PAGE)
BLOCK = 1 << 18
"""The most bytes of one span, and so the least that is sent again of a file that has changed."""
MAX_DEPTH = 4096

_HEADER = struct.Struct(">BI")
_MAX_BODY = 2 << 20


class Writer:
    """Sends a layer to the host as it is written. Past `most` bytes it fails with EFBIG."""

    def __init__(self, link: Exchange, most: int) -> None:
        self._link, self._most = link, most
        self._unsent = bytearray()
        self.size = 0
        self._add(MAGIC + bytes([VERSION]))

    def record(self, kind: int, body: bytes = b"") -> None:
        if len(body) > _MAX_BODY:
            raise OSError(errno.E2BIG, "")
        self._add(_HEADER.pack(kind, len(body)) + body)

    def write(self, offset: int, data: bytes) -> None:
        """A memory image has the same bytes in whole pages, and the store keeps each page once."""
        self.record(WRITE, SPAN.pack(offset, len(data)))
        if len(data) < PAGE:
            self._add(data)
            return
        for piece in bytes(-self.size % PAGE), data, bytes(-len(data) % PAGE):
            self._add(piece)

    def close(self) -> None:
        self.record(END)
        if self._unsent:
            self._link.send(protocol.DATA, bytes(self._unsent))

    def _add(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > self._most:
            raise OSError(errno.EFBIG, "")
        self._unsent += data
        while len(self._unsent) >= protocol.MAX_PAYLOAD:
            self._link.send(protocol.DATA, bytes(self._unsent[: protocol.MAX_PAYLOAD]))
            del self._unsent[: protocol.MAX_PAYLOAD]


class Reader:
    """Reads a layer as the host sends it. Raises `ValueError` if it is not one."""

    def __init__(self, incoming: Incoming) -> None:
        self._incoming, self._offset = incoming, 0
        if self._take(len(MAGIC)) != MAGIC:
            raise ValueError
        if self._take(1)[0] > VERSION:
            raise OSError(errno.EPROTONOSUPPORT, "")

    def record(self) -> tuple[int, bytes]:
        kind, length = _HEADER.unpack(self._take(_HEADER.size))
        return kind, self._take(length)

    def content(self, length: int) -> bytes:
        """Gives the bytes that follow a WRITE."""
        if length < PAGE:
            return self._take(length)
        self._take(-self._offset % PAGE)
        data = self._take(length)
        self._take(-length % PAGE)
        return data

    def _take(self, count: int) -> bytes:
        if count > _MAX_BODY or len(data := self._incoming.read(count)) < count:
            raise ValueError
        self._offset += count
        return data


def runs(data: bytes) -> list[tuple[int, int]]:
    """Gives the start and the end of each run of pages that are not all zeros."""
    found: list[tuple[int, int]] = []
    for start in range(0, len(data), PAGE):
        end = min(start + PAGE, len(data))
        if not data.startswith(ZERO_PAGE[: end - start], start):
            found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return found
