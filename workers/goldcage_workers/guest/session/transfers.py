"""Moves files into and out of a session: a step's inputs, and the direct calls."""

import errno
import os

from .. import protocol, trees
from ..as_action_user import AsActionUser
from ..files import unwritten, with_mode
from ..protocol import Refusal
from ..trees import Failure
from ..view import View
from .background import Background
from .calls import create, download, file_at_fault, list_folder, name_file, read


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

    def call(
        self, verb: str, path: bytes, most: int, without: list[bytes], user: bytes, cwd: bytes
    ) -> None:
        number, at = 0, ""
        if verb in ("upload", "download"):
            trees.prepare()
        try:
            with AsActionUser(self._view, user, cwd):
                if verb == "read":
                    read(self._link, path, most)
                elif verb == "list":
                    list_folder(self._link, path)
                elif verb == "download":
                    download(self._link, path, most, without)
                elif verb == "upload":
                    self._unpack(path)
                else:
                    self._fill(create(path))
        except Failure as failure:
            number, at = failure.number, failure.name
        if verb in ("write", "upload"):
            self._skip_to_the_end()
        if at not in ("", "."):
            name_file(self._link, at, protocol.UNREADABLE)
        self._link.send(protocol.DONE, bytes([number]))

    def load(self, as_user: AsActionUser, script: str, preface: bytes = b"") -> bool:
        """Stores a step's inputs. Returns whether there is standard input in the spool."""
        self._frame = self._background.receive()
        while self._frame[0] == protocol.INPUT:
            name, _, mode = self._frame[1].partition(b"\0")
            try:
                if name == protocol.SCRIPT:
                    self._fill(_create_anew(self._view.root + script, as_user), preface)
                elif name == protocol.STDIN:
                    self._spooled = True
                    self._fill(_create_anew(self._view.spool, as_user))
                elif name.endswith(b"/"):
                    trees.prepare()
                    with as_user:
                        self._unpack(name[:-1])
                else:
                    with as_user:
                        self._fill(with_mode(create(name), mode))
            except Failure as failure:
                self._skip_to_the_end()
                raise _refusal(name + os.fsencode(failure.name), failure.number) from None
        self._skip_to_the_end()
        return self._spooled

    def drop_spool(self) -> None:
        if self._spooled and os.path.exists(self._view.spool):
            os.unlink(self._view.spool)
        self._spooled = False

    def _unpack(self, path: bytes) -> None:
        incoming = trees.Incoming(self._background.receive)
        try:
            trees.unpack(incoming, os.fsdecode(path))
        finally:
            self._frame = incoming.frame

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


def _create_anew(path: str, reader: AsActionUser) -> int:
    """A shell in the background may still be reading the last one. No other user may read it."""
    with file_at_fault:
        if os.path.exists(path):
            os.unlink(path)
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
        os.fchown(fd, *reader.account.ids[:2])
        return fd


def _refusal(name: bytes, number: int) -> Refusal:
    if number == errno.ENOSPC:
        return Refusal("the script, stdin and files do not fit; remove files, or raise disk_mb")
    return unwritten(name, number)
