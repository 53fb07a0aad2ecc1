"""Gives a process a pseudo-terminal in place of its three pipes."""

import os

from .. import linux
from ..action import Action

_UNLOCK, _GET_NUMBER, _SET_SIZE = 0x40045431, 0x80045430, 0x5414


class OnTerminal(Action):
    """An action whose `stdin`, `stdout` and `stderr` are each the terminal's other end."""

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
        os.fchown(theirs, *self.account.ids[:2])
        return [os.dup(ours), ours, os.dup(ours)], [theirs, os.dup(theirs), os.dup(theirs)]


def resize(fd: int, size: bytes) -> None:
    """`size` is as in a RESIZE frame."""
    columns, rows = size[1::-1], size[3:1:-1]
    linux.ioctl(fd, _SET_SIZE, rows + columns + bytes(4))
