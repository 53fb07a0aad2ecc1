"""Takes a command's standard input: whole if it has ended, and otherwise piece by piece.

A pipe may stay open and empty for ever, as under ssh, CI systems and agents. So `run` takes one
only if it holds something already, or if it is part of a shell's pipeline.
"""

import fcntl
import os
import select
import stat
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

from goldcage_core.contract.options import MAX_FILE_BYTES, MIB
from goldcage_infra.cli.ancestry import input_is_a_pipeline, input_is_a_script
from goldcage_infra.terminal import notice

READ_AHEAD = MIB
"""Bytes that are read before it is known whether the input will be streamed."""

_PIECE = MIB
_MOMENT = 0.05
_QUIET_SECONDS = 2


class StandardInput:
    """What an action is sent of this process's standard input. Unless `taken`, that is nothing."""

    def __init__(self, *, taken: bool, idle: bool = False) -> None:
        self.taken, self._idle = taken, idle
        self.ended = not taken
        self.typed = taken and os.isatty(0)
        self.sending = False
        """Whether a process has begun with it, so that it is too late to send it whole."""
        self._read = bytearray()

    @classmethod
    def of_any_kind(cls) -> Self:
        return cls(taken=_is_readable())

    @classmethod
    def if_meant_for_us(cls, *, tty: bool) -> Self:
        """Leaves a shell's script alone, and without `tty` also a terminal or an idle pipe."""
        if not _is_readable():
            return cls(taken=False)
        if os.isatty(0):
            return cls(taken=tty)
        if input_is_a_script():
            return cls(taken=False)
        # It is looked at twice, as its writer may just have ended.
        if tty or _ready(0) or input_is_a_pipeline() or _ready(0):
            return cls(taken=True)
        notice(
            "standard input is an idle pipe, so the program gets none; "
            "-i waits for it, and --stream sends it as it comes"
        )
        return cls(taken=False, idle=True)

    @property
    def too_large(self) -> bool:
        """Whether it is known to be more than a job can hold."""
        return len(self._read) > MAX_FILE_BYTES

    def whole(self, *, asked: bool) -> bytes | None:
        """Gives input that has ended, as an action holds it."""
        # To a key, empty input differs from none, and only a file is meant as empty.
        return bytes(self._read) or (b"" if self.taken and (asked or _is_a_file()) else None)

    def read_ahead(self, most: int = READ_AHEAD) -> None:
        """Reads what comes within a moment, until it holds more than `most` bytes."""
        until = time.monotonic() + _MOMENT
        while not self.ended and len(self._read) <= most:
            if (left := until - time.monotonic()) < 0 or not _ready(left):
                return
            self._read += self._next()

    def read_what_is_there(self) -> None:
        """Finds the end of input that needs no waiting for: a file, or a quick writer's pipe."""
        if self.taken and _is_a_file() and os.fstat(0).st_size <= MAX_FILE_BYTES:
            self.read_to_end()
        else:
            self.read_ahead()

    def read_to_end(self, why: str = "") -> None:
        """Waits for the end, unless there is too much. A long wait is told of, with `why`."""
        told = self.typed
        while not (self.ended or self.too_large):
            if _ready(None if told else _QUIET_SECONDS):
                self._read += self._next()
            else:
                notice(f"waiting for the end of standard input{why}; -n sends none")
                told = True

    def pieces(self, stop: int) -> Iterator[bytes]:
        """Yields all of it as it comes, or until the descriptor `stop` can be read."""
        if sys.platform == "linux" and not self.ended:
            # Each piece costs a round trip, and a pipe usually holds only 64 KiB.
            with suppress(OSError):
                fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, _PIECE)
        while self._read:
            yield bytes(self._read[:_PIECE])
            del self._read[:_PIECE]
        while not self.ended and stop not in select.select([0, stop], [], [])[0]:
            if piece := self._next():
                yield piece

    def came_late(self) -> bool:
        """Says whether a pipe that was idle holds something now. It takes none of it."""
        if self._idle:
            with suppress(OSError):
                return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
        return False

    def _next(self) -> bytes:
        try:
            piece = os.read(0, _PIECE)
        except BlockingIOError:  # Another reader was quicker.
            return b""
        self.ended = not piece
        return piece


def _is_readable() -> bool:
    # Under nohup it is open only for writing.
    return sys.stdin is not None and fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY


def _is_a_file() -> bool:
    return stat.S_ISREG(os.fstat(0).st_mode)


def _ready(seconds: float | None) -> bool:
    return bool(select.select([0], [], [], seconds)[0])
