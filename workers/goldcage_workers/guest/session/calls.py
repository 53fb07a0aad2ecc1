"""Answers the calls on files that bring no content, for an agent in `AsActionUser`.

Each call fails with a `Failure`.
"""

import errno
import os

from .. import protocol
from ..loop import Exchange
from ..paths import file_at_fault, make_folders, open_regular
from ..protocol import Link
from ..trees import Failure, Packer
from . import moving
from .descriptions import describe, kind_and_size, walk


def perform(link: Exchange, verb: str, path: bytes, most: int, others: list[bytes]) -> None:
    """Sends all of the answer but its DONE. `others` are the verb's further arguments."""

    def pause() -> None:
        if link.loop.parts:
            link.loop.wait({}, 0)

    if verb == "read":
        read(link, path, most)
    elif verb == "list":
        list_folder(link, path)
    elif verb == "walk":
        walk(link, path, int(others[0]), pause)
    elif verb == "download":
        download(link, path, most, others)
    elif verb == "stat":
        link.send(protocol.DATA, describe(path, follow=bool(others)))
    elif verb == "mkdir":
        if make_folder(path):
            link.send(protocol.DATA, b"made")
    elif verb == "remove":
        moving.remove(path, bool(others), pause)
    elif verb == "move":
        moving.move(path, others[0], pause, lambda: link.send(protocol.DATA, b"copied"))
    else:
        raise Failure(errno.ENOSYS)


def read(link: Link, path: bytes, most: int) -> None:
    fd = open_regular(path, os.O_RDONLY)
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
            kind, size = kind_and_size(info)
            frames.append(protocol.frame(protocol.ENTRY, kind + size + entry.name))
    protocol.write_all(link.out, b"".join(frames))


def make_folder(path: bytes) -> bool:
    """Says whether it made it. A folder that is there, or a link to one, is no error."""
    with file_at_fault:
        if os.path.isdir(path):
            return False
        make_folders(path)
        if not os.path.isdir(path):
            raise Failure(errno.EEXIST)
    return True
