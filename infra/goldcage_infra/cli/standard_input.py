"""Takes `run`'s standard input, all of which must be known before the program starts.

A pipe may stay open and empty for ever, as under ssh, CI systems and agents. So one is waited for
only if it holds something already, or if it is the pipeline of this very command.
"""

import fcntl
import os
import select
import stat
import sys
import termios
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.errors import InvalidAction
from goldcage_infra.terminal import notice

_QUIET_SECONDS = 2


class StandardInput:
    """What an action is sent of this process's standard input. `asked` waits for any kind."""

    def __init__(self, asked: bool) -> None:
        self.data: bytes | None = None
        self._idle = False
        if sys.stdin is None or not (asked or _is_redirected()):
            return
        if asked or _ready(0) or _is_pipelined() or _ready(0):  # Its writer may just have ended.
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


def _is_redirected() -> bool:
    write_only = fcntl.fcntl(0, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY  # As under nohup.
    return not (write_only or os.isatty(0))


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


def _is_pipelined() -> bool:
    """Says whether a process that was started beside this command has the pipe as its output.

    The command includes what wraps it, such as `sudo` or `timeout`. Only Linux can tell.
    """
    if not stat.S_ISFIFO(os.fstat(0).st_mode):
        return False
    parents = dict(_parents())
    ours = b"\0".join(map(os.fsencode, sys.argv[1:])) + b"\0"
    command, starter = {os.getpid()}, os.getppid()
    while _proc(starter, "cmdline").endswith(ours) and starter not in command:
        command.add(starter)
        starter = parents.get(starter, 0)
    # A shell's `< <(...)` may be a child of the command.
    family = command | {starter}
    beside = (pid for pid, parent in parents.items() if parent in family and pid not in command)
    return any(map(_writes_to_us, beside))


def _parents() -> Iterator[tuple[int, int]]:
    for folder in Path("/proc").glob("[0-9]*"):
        if fields := _proc(int(folder.name), "stat").rpartition(b")")[2].split():
            yield int(folder.name), int(fields[1])


def _proc(pid: int, name: str) -> bytes:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""


def _writes_to_us(pid: int) -> bool:
    try:
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/1"), os.fstat(0))
    except OSError:
        return False
