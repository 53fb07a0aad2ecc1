"""Carries a step's output until it ends, and stops it when the host says so."""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import time

from .. import protocol
from ..relay import FLOOD_INTERVAL, Streams
from .background import Background
from .session_init import DEATHS, FREE_MEMORY, STEP, SWEEP

_PIPE_READS = 17
"""Enough to empty the largest pipe. A background process may never stop refilling it."""


def heed_memory_signals(control: _socket.socket) -> None:
    """Passes them on to init. The agent may be anywhere when one comes, and as any user."""

    def pass_on(number: int, _: object) -> None:
        insists = bytes([number == protocol.MEMORY_IS_STILL_SHORT])
        control.send(FREE_MEMORY + insists + time.monotonic_ns().to_bytes(8, "big"))

    for number in protocol.MEMORY_IS_SHORT, protocol.MEMORY_IS_STILL_SHORT:
        _signal.signal(number, pass_on)


class Running:
    """Serves a step that is a process of its own, until it exits.

    `pipes` are its stdin, stdout and stderr.
    """

    def __init__(self, background: Background, pipes: list[int], cap: int) -> None:
        self._background = background
        self._session_init = background.session_init
        self._streams = Streams(background.link, pipes, cap)
        self._output_pipes = pipes[1:]
        self._stopped = False

    def until_exit(self) -> int:
        while (code := self._exit_code()) is None:
            patience = FLOOD_INTERVAL if self._stopped else self._streams.patience()
            self._serve(self._background.wait(self._interest(), patience))
            if self._background.take():  # The host has nothing to say now but STOP.
                self._stopped = True
                self._stop()
        if self._stopped:
            self._session_init.ask(SWEEP)
        if deaths := self._session_init.ask(DEATHS):
            self._background.link.send(protocol.DEATHS, bytes([deaths]))
        if deaths & protocol.KILLED_FOR_MEMORY:  # Its others might leave no room for the next step.
            self._session_init.ask(SWEEP)
        self._streams.finish(_PIPE_READS)
        for fd in self._output_pipes:
            if fd in self._streams.open:
                self._background.discard(fd)
            else:
                os.close(fd)
        return code

    def _exit_code(self) -> int | None:
        return self._session_init.exits.get(STEP)

    def _stop(self) -> None:
        self._session_init.ask(SWEEP)

    def _interest(self) -> dict[int, int]:
        return self._streams.interest()

    def _serve(self, ready: set[int]) -> None:
        self._streams.serve(ready)
