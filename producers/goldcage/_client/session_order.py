"""Keeps the order of a session's calls that are awaited together, as by `asyncio.gather`.

Each is sent from a thread, where a later one could otherwise overtake it.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, suppress
from typing import TypeVar

from goldcage._backends.calls import Call
from goldcage_core.contract.inbox import Inbox

T = TypeVar("T")


class Turn:
    """One call's turn to send its job."""

    def __init__(self, lock: asyncio.Lock) -> None:
        self._lock: asyncio.Lock | None = lock
        self._loop = asyncio.get_running_loop()

    def until_accepted(self, call: Callable[[Inbox], Call[T]], inbox: Inbox) -> Call[T]:
        with closing(call(inbox)) as steps:
            first = next(steps)
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self.end)
            yield first
            yield from steps

    def end(self) -> None:
        lock, self._lock = self._lock, None
        if lock:
            lock.release()


class Turns:
    """Gives a session's calls their turns to be sent, in the order that they asked."""

    def __init__(self) -> None:
        # An asyncio lock belongs to one loop, and a session may outlast that.
        self._locks: dict[asyncio.AbstractEventLoop, asyncio.Lock] = {}

    @asynccontextmanager
    async def next(self) -> AsyncIterator[Turn]:
        loop = asyncio.get_running_loop()
        if not (lock := self._locks.get(loop)):
            live = {each: its for each, its in self._locks.items() if not each.is_closed()}
            lock = asyncio.Lock()
            self._locks = live | {loop: lock}
        await lock.acquire()
        turn = Turn(lock)
        try:
            yield turn
        finally:
            turn.end()
