"""A local file or folder as a tar archive, which is how it travels to a sandbox."""

import os
import stat
import tarfile
from collections.abc import Iterator

from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

_PIECE = 1 << 20


def packed(path: str) -> Iterator[bytes]:
    """Yields the archive in pieces. Its first entry, named `.`, is `path` itself.

    It follows no link below `path`, and leaves out pipes, sockets and devices. The same tree gives
    the same bytes, whoever owns it.
    """
    piece = bytearray()
    try:
        for data in _entries(os.path.realpath(path)):
            piece += data
            if len(piece) >= _PIECE:
                yield bytes(piece)
                piece.clear()
    except OSError as error:
        where = quote(error.filename or path, 200)
        raise InvalidAction(f"cannot read {where}: {error.strerror}") from None
    yield bytes(piece) + bytes(2 * tarfile.BLOCKSIZE)


def _entries(top: str) -> Iterator[bytes]:
    pending, first_names = [(top, ".")], dict[tuple[int, int], str]()
    while pending:
        path, name = pending.pop()
        info, entry = os.lstat(path), tarfile.TarInfo(name)
        entry.mode, entry.mtime = info.st_mode & 0o777, int(info.st_mtime)
        if stat.S_ISDIR(info.st_mode):
            entry.type = tarfile.DIRTYPE
            inside = sorted(os.listdir(path), reverse=True)
            pending += [(f"{path}/{each}", f"{name}/{each}") for each in inside]
        elif stat.S_ISLNK(info.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif not stat.S_ISREG(info.st_mode):
            if path == top:
                raise InvalidAction(f"{quote(path)} is not a regular file or a folder")
            continue
        elif (info.st_dev, info.st_ino) in first_names:
            entry.type, entry.linkname = tarfile.LNKTYPE, first_names[info.st_dev, info.st_ino]
        else:
            entry.size = info.st_size
            if info.st_nlink > 1:
                first_names[info.st_dev, info.st_ino] = name
        yield entry.tobuf(tarfile.GNU_FORMAT)
        if entry.size:
            yield from _content(path, entry.size)


def _content(path: str, size: int) -> Iterator[bytes]:
    left = size
    with open(path, "rb", buffering=0) as file:
        while left and (data := file.read(min(left, _PIECE))):
            left -= len(data)
            yield data
    if left:
        raise InvalidAction(f"{quote(path, 200)} shrank while it was being read; send it again")
    yield bytes(-size % tarfile.BLOCKSIZE)
