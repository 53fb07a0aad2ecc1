"""Tells from the processes around this one what its standard input is for. Only Linux can."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_SHELL = re.compile(rb"-?(a|ba|da|k|mk|z)?sh")
_GIVES_COMMANDS = re.compile(rb"-[A-Za-z]*c[A-Za-z]*")
_FORKED_ONLY = 0x40
"""The kernel's PF_FORKNOEXEC. A subshell has its parent's arguments, but reads no commands."""


def input_is_a_pipeline() -> bool:
    """Says whether a process that was started beside one of the input's holders writes to it."""
    if not stat.S_ISFIFO(os.fstat(0).st_mode):
        return False
    holders = list(_holders())
    # The writer of a shell's `< <(...)` is a child of a holder.
    family = {*holders, *map(_parent, holders)}
    pids = (int(folder.name) for folder in Path("/proc").glob("[0-9]*"))
    return any(_is_our_input(pid, 1) and _parent(pid) in family for pid in pids)


def input_is_a_script() -> bool:
    """Says whether a shell above this process reads its commands from the same input."""
    with suppress(OSError):
        return any(map(_reads_commands, _holders()))
    return False


def _holders() -> Iterator[int]:
    """Yields this process and its ancestors, as far up as they have the same input."""
    pid = os.getpid()
    while _is_our_input(pid, 0):
        yield pid
        pid = _parent(pid)


def _reads_commands(pid: int) -> bool:
    program, *words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
    options = words[: words.index(b"--")] if b"--" in words else words
    return bool(
        _SHELL.fullmatch(os.path.basename(program))
        and not any(map(_GIVES_COMMANDS.fullmatch, options))
        and not int(_stat(pid)[6]) & _FORKED_ONLY
        and not any(_is_other_source(pid, int(fd)) for fd in os.listdir(f"/proc/{pid}/fd"))
    )


def _is_other_source(pid: int, fd: int) -> bool:
    """Says whether this is a shell's script file, or an input that a redirection has put aside."""
    flags = int(Path(f"/proc/{pid}/fdinfo/{fd}").read_text().split()[3], 8)
    if not flags & os.O_CLOEXEC or flags & os.O_WRONLY or _is_our_input(pid, fd):
        return False
    # A terminal may be an output that was put aside, unless the shell controls jobs on it.
    terminal = stat.S_ISCHR(os.stat(f"/proc/{pid}/fd/{fd}").st_mode)
    return not terminal or os.getpgid(pid) != os.getpgrp()


def _stat(pid: int) -> list[bytes]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _parent(pid: int) -> int:
    with suppress(OSError):
        return int(_stat(pid)[1])
    return 0


def _is_our_input(pid: int, fd: int) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.stat(f"/proc/{pid}/fd/{fd}"), os.fstat(0))
    return False
