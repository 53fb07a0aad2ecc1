"""Moves files into and out of a session: a step's inputs, and the direct calls."""

import errno
import os

from .. import protocol
from ..as_action_user import AsActionUser
from ..files import unwritten
from ..protocol import Refusal
from ..view import View
from .background import Background
from .calls import Failure, create, file_at_fault, list_folder, read


class Withdrawn(Exception):
    """Raised when the host withdraws a step or a call. It expects no answer."""


class Transfers:
    """Stores a step's inputs, and answers calls on files."""

    def __init__(self, background: Background, view: View) -> None:
        self._background = background
        self._link = background.link
        self._view = view
        self._spooled = False
        self._frame = 0, b""

    def call(self, verb: str, path: bytes, most: int, user: bytes, cwd: bytes) -> None:
        number = 0
        try:
            with AsActionUser(self._view, user, cwd):
                if verb == "read":
                    read(self._link, path, most)
                elif verb == "list":
                    list_folder(self._link, path)
                else:
                    self._fill(create(path))
        except Failure as failure:
            number = failure.number
        if verb == "write":
            self._skip_to_the_end()
        self._link.send(protocol.DONE, bytes([number]))

    def load(self, as_user: AsActionUser, script: str, preface: bytes = b"") -> bool:
        """Stores a step's inputs. Returns whether there is standard input in the spool."""
        self._frame = self._background.receive()
        while self._frame[0] == protocol.INPUT:
            name = self._frame[1]
            try:
                if name == protocol.SCRIPT:
                    self._fill(_create_anew(self._view.root + script, 0o644), preface)
                elif name == protocol.STDIN:
                    self._spooled = True
                    self._fill(_create_anew(self._view.spool, 0o444))
                else:
                    with as_user:
                        self._fill(create(name))
            except Failure as failure:
                self._skip_to_the_end()
                raise _refusal(name, failure.number) from None
        self._skip_to_the_end()
        return self._spooled

    def drop_spool(self) -> None:
        if self._spooled and os.path.exists(self._view.spool):
            os.unlink(self._view.spool)
        self._spooled = False

    def _fill(self, fd: int, data: bytes = b"") -> None:
        """Writes `data`, then the host's DATA, and closes the file."""
        try:
            while True:
                with file_at_fault:
                    protocol.write_all(fd, data)
                kind, data = self._frame = self._background.receive()
                if kind != protocol.DATA:
                    return
        finally:
            os.close(fd)

    def _skip_to_the_end(self) -> None:
        while self._frame[0] not in (protocol.LOADED, protocol.STOP):
            self._frame = self._background.receive()
        last, self._frame = self._frame[0], (0, b"")
        if last == protocol.STOP:
            raise Withdrawn


def _create_anew(path: str, mode: int) -> int:
    """A shell in the background may still be reading the last one."""
    with file_at_fault:
        if os.path.exists(path):
            os.unlink(path)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)


def _refusal(name: bytes, number: int) -> Refusal:
    if number == errno.ENOSPC:
        return Refusal("the script, stdin and files do not fit; remove files, or raise disk_mb")
    return unwritten(name, number)
