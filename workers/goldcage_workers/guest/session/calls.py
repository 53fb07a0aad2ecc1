"""Reads, writes, lists and packs files, for an agent in `AsActionUser`.

Each call fails with a `Failure`.
"""

import errno
import os
import stat

from .. import protocol
from ..protocol import Link
from ..trees import Failure, Packer

_KINDS = {stat.S_IFREG: 0, stat.S_IFDIR: 1, stat.S_IFLNK: 2}
_OTHER = 3


class _AsFailure:
    """A context that turns a file's errors into a `Failure`."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError):
            raise Failure(error.errno)
        if isinstance(error, ValueError):  # A null byte in the path.
            raise Failure(errno.EINVAL)


file_at_fault = _AsFailure()


def perform(
    link: Link, receive: object, verb: str, path: bytes, most: int, others: list[bytes]
) -> None:
    """Answers a call that sends no content, all but its DONE."""
    if verb == "read":
        read(link, path, most)
    elif verb == "list":
        list_folder(link, path)
    elif verb == "download":
        download(link, path, most, others)
    else:
        raise Failure(errno.ENOSYS)


def read(link: Link, path: bytes, most: int) -> None:
    fd = _open(path, os.O_RDONLY)
    try:
        if os.fstat(fd).st_size > most:
            raise Failure(errno.EFBIG)
        while True:
            with file_at_fault:
                data = os.read(fd, protocol.MAX_PAYLOAD)
            if not data:
                return
            if (most := most - len(data)) < 0:
                raise Failure(errno.EFBIG)
            link.send(protocol.DATA, data)
    finally:
        os.close(fd)


def download(link: Link, path: bytes, most: int, without: list[bytes]) -> None:
    packer = Packer(link, most, map(os.fsdecode, without))
    packer.send(os.fsdecode(path))
    for name, reason in packer.left_out:
        name_file(link, name, reason)


def name_file(link: Link, name: str, reason: int) -> None:
    link.send(protocol.NO_FILE, bytes([reason]) + os.fsencode(name)[: protocol.MAX_NAME_BYTES])


def create(path: bytes) -> int:
    """Opens a file to be written in place, as a shell's `>` would, but makes missing folders."""
    folder = os.path.dirname(path)
    with file_at_fault:
        if folder and not os.path.lexists(folder) and not path.endswith(b"/"):
            _make_folders(folder)
    return _open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)


def list_folder(link: Link, path: bytes) -> None:
    frames: list[bytes] = []
    with file_at_fault, os.scandir(path) as entries:
        for entry in entries:
            if len(frames) == protocol.MAX_FILES:
                raise Failure(errno.E2BIG)
            try:
                info = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            kind = _KINDS.get(stat.S_IFMT(info.st_mode), _OTHER)
            size = info.st_size if stat.S_ISREG(info.st_mode) else 0
            about = bytes([kind]) + size.to_bytes(8, "big")
            frames.append(protocol.frame(protocol.ENTRY, about + entry.name))
    protocol.write_all(link.out, b"".join(frames))


def _make_folders(folder: bytes) -> None:
    """Unlike `os.makedirs` it does not recurse, so no depth is too much for it."""
    parts = folder.split(b"/")
    for count in range(1, len(parts) + 1):
        if (each := b"/".join(parts[:count])) and not os.path.lexists(each):
            try:
                os.mkdir(each)
            except FileExistsError:
                continue


def _open(path: bytes, flags: int) -> int:
    """Only a regular file. To open another kind could wait for ever, or disturb its reader."""
    with file_at_fault:
        if os.path.exists(path):
            _require_regular(os.stat(path).st_mode)
        fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o644)
    try:
        _require_regular(os.fstat(fd).st_mode)
    except Failure:
        os.close(fd)
        raise
    return fd


def _require_regular(mode: int) -> None:
    if not stat.S_ISREG(mode):
        raise Failure(errno.EISDIR if stat.S_ISDIR(mode) else errno.EINVAL)
