"""Stores what the host sends: a task's inputs, and the content of a call on files."""

import errno
import os

from . import protocol, trees
from .loop import Exchange
from .paths import create, file_at_fault
from .protocol import Refusal
from .trees import Failure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager


def load(
    link: Exchange, inside: "AbstractContextManager[None]", open_own: "Callable[[bytes], int]"
) -> None:
    """Lays a task's files from `inside` its working directory.

    `open_own` opens the inputs that are the agent's to place, whose names begin with a slash.
    """
    link.receive()
    while link.last[0] == protocol.INPUT:
        name, _, mode = link.last[1].partition(b"\0")
        try:
            if name.startswith(b"/"):
                with file_at_fault:
                    fd = open_own(name)
                fill(link, fd)
            elif name.endswith(b"/"):
                trees.prepare()
                with inside:
                    unpack(link, name[:-1])
            else:
                with inside:
                    fd = _with_mode(create(name), mode)
                fill(link, fd)
        except Failure as failure:
            raise _unwritten(name + os.fsencode(failure.name), failure.number) from None


def fill(link: Exchange, fd: int) -> None:
    """Writes the host's DATA, and closes the file."""
    try:
        while (frame := link.receive())[0] == protocol.DATA:
            with file_at_fault:
                protocol.write_all(fd, frame[1])
    finally:
        os.close(fd)


def unpack(link: Exchange, path: bytes) -> None:
    trees.unpack(trees.Incoming(link.receive), os.fsdecode(path))


def _with_mode(fd: int, mode: bytes) -> int:
    try:
        if mode:
            os.fchmod(fd, int(mode, 8))
    except PermissionError:  # The file was there already, and is another user's.
        pass
    return fd


def _unwritten(name: bytes, number: int) -> Refusal:
    if number == errno.ENOSPC:
        return Refusal("the script, stdin and files do not fit; raise disk_mb, or remove files")
    shown = name.decode(errors="replace")[:120]
    if number == errno.EBADMSG:
        return Refusal(f"the input {shown!r} {protocol.NOT_A_TAR}")
    return Refusal(f"the input {shown!r} could not be written: {os.strerror(number)}")
