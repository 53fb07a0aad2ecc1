"""Gives a process a pseudo-terminal in place of its three pipes."""

import os

from .. import linux
from ..action import Action
from ..command import Environment

_UNLOCK, _GET_NUMBER, _SET_SIZE = 0x40045431, 0x80045430, 0x5414
_GET_MODES, _SET_MODES, _MODES_BYTES = 0x5401, 0x5402, 36
_LOCAL_FLAGS, _SIGNALS_AND_LINES = 12, 3
_INTERRUPT, _QUIT, _ERASE, _SUSPEND = 17, 18, 19, 27
"""Places in the kernel's `termios`."""


class OnTerminal(Action):
    """An action whose `stdin` and `stdout` are the terminal's other end.

    Its `stderr` is the action's own end, which keeps the terminal open if the action closes it.
    """

    def _streams(self) -> tuple[list[int], list[int]]:
        folder, flags = f"{self._view.root}/dev/pts", os.O_RDWR | os.O_NOCTTY
        ours = os.open(f"{folder}/ptmx", flags)
        try:
            linux.ioctl(ours, _UNLOCK, bytes(4))
            number = int.from_bytes(linux.ioctl(ours, _GET_NUMBER, bytes(4)), "little")
            theirs = os.open(f"{folder}/{number}", flags)
        except OSError:
            os.close(ours)
            raise
        modes = bytearray(linux.ioctl(ours, _GET_MODES, bytes(_MODES_BYTES)))
        modes[1] |= 0x40  # IUTF8, so that a backspace takes a whole character.
        linux.ioctl(ours, _SET_MODES, bytes(modes))
        os.fchown(theirs, *self.account.ids[:2])
        return [os.dup(ours), ours, os.dup(theirs)], [theirs, os.dup(theirs), os.dup(theirs)]


def variables(of_session: Environment) -> Environment:
    """Unbuffered, Python drops the rest of a short write, which gVisor's terminals make."""
    return {b"PYTHONUNBUFFERED": of_session.get(b"PYTHONUNBUFFERED", b"")}


def resize(fd: int, size: bytes) -> None:
    """`size` is as in a RESIZE frame."""
    columns, rows = size[1::-1], size[3:1:-1]
    linux.ioctl(fd, _SET_SIZE, rows + columns + bytes(4))


def keys(fd: int, typed: bytes) -> bytes:
    """Follows Ctrl-C and its kin with an erase, as runsc 20240729 also leaves them in the line.

    Elsewhere that takes nothing, or a part of a line that Linux would drop whole.
    """
    if not any(key in typed for key in b"\x03\x1a\x1c"):
        return typed
    modes = linux.ioctl(fd, _GET_MODES, bytes(_MODES_BYTES))
    if modes[_LOCAL_FLAGS] & _SIGNALS_AND_LINES == _SIGNALS_AND_LINES:
        for key in {modes[_INTERRUPT], modes[_QUIT], modes[_SUSPEND]} - {0}:
            typed = typed.replace(bytes([key]), bytes([key, modes[_ERASE]]))
    return typed
