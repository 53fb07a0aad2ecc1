"""Takes `run`'s standard input, all of which must be known before the program starts.

A pipe may stay open and empty for ever, as under ssh, CI systems and agents. So one is waited for
only if it holds something already, or if it is part of a shell's pipeline.
"""

import fcntl
import os
import select
import stat
import sys
import termios
from contextlib import suppress

from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.errors import InvalidAction
from goldcage_infra.cli.ancestry import input_is_a_pipeline, input_is_a_script
from goldcage_infra.terminal import notice

_QUIET_SECONDS = 2


class StandardInput:
    """What an action is sent of this process's standard input. `asked` waits for any kind."""

    def __init__(self, asked: bool) -> None:
        self.data: bytes | None = None
        self._idle = False
        if sys.stdin is None or not (asked or _is_for_us()):
            return
        # It is looked at twice, as its writer may just have ended.
        if asked or _ready(0) or input_is_a_pipeline() or _ready(0):
            # To a key, empty input differs from none, and only a file is meant as empty.
            self.data = _read() or (b"" if asked or stat.S_ISREG(os.fstat(0).st_mode) else None)
        else:
            self._idle = True
            notice("standard input is an idle pipe, so the program gets none; -i waits for it")

    def came_late(self) -> bool:
        """Says whether a pipe that was idle holds something now. It takes none of it."""
        if self._idle:
            with suppress(OSError):
                return any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
        return False


def _is_for_us() -> bool:
    write_only = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY  # As under nohup.
    return not (write_only or os.isatty(0) or input_is_a_script())


def _ready(seconds: float | None) -> bool:
    return bool(select.select([0], [], [], seconds)[0])


def _read() -> bytes:
    data, told = bytearray(), os.isatty(0)
    while len(data) <= MAX_FILE_BYTES:
        if not _ready(None if told else _QUIET_SECONDS):
            notice("waiting for the end of standard input; `< /dev/null` sends none")
            told = True
        elif piece := os.read(0, 1 << 20):
            data += piece
        else:
            return bytes(data)
    raise InvalidAction(f"standard input is larger than {MAX_FILE_BYTES >> 20} MiB")
