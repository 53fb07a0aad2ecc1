"""Carries a step's input and output until it ends, and stops it when the host says so."""

import os
import select
import time

from .. import protocol
from ..relay import FLOOD_INTERVAL, Input, Output, read_now
from .background import Background
from .session_init import STEP, SWEEP

_PIPE_READS = 17
"""Enough to empty the largest pipe. A background process may never stop refilling it."""


class Running:
    """A step that is a process of its own. `pipes` are its stdin, stdout and stderr."""

    def __init__(
        self, background: Background, pipes: list[int], spool: str | None, cap: int
    ) -> None:
        self._background = background
        self._session_init = background.session_init
        self._stdin = Input(pipes[0], spool)
        self._outputs = {
            pipes[1]: Output(background.link, protocol.STDOUT, cap),
            pipes[2]: Output(background.link, protocol.STDERR, cap),
        }
        self._open = set(self._outputs)
        self._flushed = 0.0
        self._stopped = False
        for fd in self._outputs:
            os.set_blocking(fd, False)

    def until_exit(self) -> int:
        while (code := self._exit_code()) is None:
            ready = self._background.wait(self._interest(), self._patience())
            if self._stdin.pipe in ready and not self._stdin.feed():
                self._stdin.close()
            self._serve(ready)
            if self._background.take():  # The host has nothing to say now but STOP.
                self._stopped = True
                self._stop()
        if self._stopped:
            self._session_init.ask(SWEEP)
        self._stdin.close()
        for fd, output in self._outputs.items():
            for _ in range(_PIPE_READS):
                if fd not in self._open or not self._pass_on(fd):
                    break
            output.flush()
            if fd in self._open:
                self._background.discard(fd)
            else:
                os.close(fd)
        return code

    def _exit_code(self) -> int | None:
        return self._session_init.exits.get(STEP)

    def _stop(self) -> None:
        self._session_init.ask(SWEEP)

    def _interest(self) -> dict[int, int]:
        wanted = dict.fromkeys(self._open, select.POLLIN)
        if self._stdin.pipe is not None:
            wanted[self._stdin.pipe] = select.POLLOUT
        return wanted

    def _patience(self) -> float | None:
        holding = any(output.held for output in self._outputs.values())
        return FLOOD_INTERVAL if holding or self._stopped else None

    def _serve(self, ready: set[int]) -> None:
        for fd in ready & self._open:
            self._pass_on(fd)
        if time.monotonic() - self._flushed >= FLOOD_INTERVAL:
            for output in self._outputs.values():
                output.flush()
            self._flushed = time.monotonic()

    def _pass_on(self, fd: int) -> bool:
        if data := read_now(fd):
            self._outputs[fd].add(data)
        elif data is not None:
            self._open.remove(fd)
        return bool(data)
