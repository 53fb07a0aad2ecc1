"""The processes that compile and run one module. Killing them is what enforces the deadline."""

import hashlib
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from goldcage_workers.guest.init import shell_exit_code
from goldcage_workers.runtimes.wasm import jail
from goldcage_workers.runtimes.wasm.engine import CANNOT_RUN, Engine

MAX_COMPILED_BYTES = 512 << 20


def fork(work: Callable[[], int]) -> int:
    """Does `work` in a child, which exits with what it gives."""
    if pid := os.fork():
        return pid
    code = CANNOT_RUN
    try:
        code = work()
    except BaseException as error:
        os.write(2, f"wasm: {error}\n".encode(errors="replace"))
    finally:
        os._exit(code)


def exit_code(pid: int) -> int:
    return shell_exit_code(os.waitpid(pid, 0)[1])


class Module:
    """A module's running process. To its command it is both the action and its init."""

    def __init__(self, work: Callable[[], int], spool: str | None) -> None:
        theirs = [0, 0, 0]
        theirs[0], self.stdin = os.pipe()
        if spool:
            os.close(theirs[0])
            theirs[0] = os.open(spool, os.O_RDONLY)
        self.stdout, theirs[1] = os.pipe()
        self.stderr, theirs[2] = os.pipe()

        def child() -> int:
            os.setpgid(0, 0)
            for number, fd in enumerate(theirs):
                os.dup2(fd, number)
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            return work()

        self._pid = fork(child)
        with suppress(OSError):
            os.setpgid(self._pid, self._pid)  # Here too, in case it is stopped at once.
        self._ended = os.pidfd_open(self._pid)
        for fd in theirs:
            os.close(fd)

    def fileno(self) -> int:
        return self._ended

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def exit_code(self) -> int:
        self.stop()
        return exit_code(self._pid)


def lay_compiled(engine: Engine, source: bytes, its_jail: jail.Jail, prefix: str) -> int:
    """Puts the module's code in the jail, from the cache at `prefix` if it is there.

    The compiler reads hostile bytes, so it is jailed too. It can spoil only its own digest.
    """
    cached = Path(f"{prefix}-{hashlib.sha256(source).hexdigest()}.cwasm")
    with suppress(FileNotFoundError):
        os.utime(cached)
        its_jail.lay(cached)
        return 0
    made = Path(f"{its_jail.root}{jail.COMPILED}")
    out = os.open(made, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)

    def compile_it() -> int:
        its_jail.enter(MAX_COMPILED_BYTES)
        return engine.compile(source, out)

    if code := exit_code(fork(compile_it)):
        return code
    os.fsync(out)
    os.close(out)
    with suppress(OSError):  # Another was first, or the cache has no room.
        os.link(made, cached)
    return 0
