"""Runs a backend's calls for asyncio. Waiting costs no thread; short calls share a few."""

import asyncio
import contextvars
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, TypeVar

from goldcage._backends.base import Backend
from goldcage._backends.calls import END, NOT_YET, Call, Pull, Sleep
from goldcage._backends.leaving import Left
from goldcage._client.threads import Threads
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.patience import patience

T = TypeVar("T")
Actions = Iterable[Action] | AsyncIterable[Action]

CLOSING = 5.0
"""Seconds that a caller who leaves waits for its call to clear up, which then goes on behind."""


class _Source:
    """A caller's actions. One that is slow to come holds back no result."""

    def __init__(self, actions: Actions) -> None:
        self._actions = aiter(actions) if isinstance(actions, AsyncIterable) else iter(actions)
        self._coming: asyncio.Future[object] | None = None

    async def next(self, pull: Pull, woken: asyncio.Event) -> object:
        try:
            if isinstance(self._actions, Iterator):
                return next(self._actions, END)
            self._coming = self._coming or asyncio.ensure_future(anext(self._actions, END))
            waking = asyncio.ensure_future(woken.wait())
            try:
                either: list[asyncio.Future[Any]] = [self._coming, waking]
                await asyncio.wait(either, timeout=pull.seconds(), return_when="FIRST_COMPLETED")
            finally:
                waking.cancel()
            woken.clear()
            if not self._coming.done():
                return NOT_YET
            come, self._coming = self._coming, None
            return come.result()
        except Exception as error:
            return error

    def close(self) -> None:
        if self._coming:
            self._coming.cancel()


class Driver(Protocol):
    """Runs a backend's calls off the event loop, and does their waiting on it."""

    backend: Backend[Any]

    async def call(self, work: Callable[..., T], *args: object) -> T: ...

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T: ...

    def drive(
        self, call: Callable[[Inbox], Call[T]], actions: Actions = ()
    ) -> AsyncGenerator[T, None]: ...


class ThreadPoolDriver:
    """A `Driver` with a few threads of its own."""

    def __init__(self, backend: Backend[Any]) -> None:
        self.backend = backend
        self._threads = Threads(backend.threads)

    async def call(self, work: Callable[..., T], *args: object) -> T:
        left = False

        def heeding() -> T:
            began = time.monotonic()

            def check() -> None:
                if left:
                    raise Left
                self._threads.held_up(began)

            with patience(None, check):
                return work(*args)

        try:
            # The copied context carries the caller's span.
            in_context = partial(contextvars.copy_context().run, heeding)
            return await asyncio.wrap_future(self._threads.submit(in_context))
        except asyncio.CancelledError:
            left = True
            raise

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T:
        (value,) = [value async for value in self.drive(call)]
        return value

    async def drive(
        self, call: Callable[[Inbox], Call[T]], actions: Actions = ()
    ) -> AsyncGenerator[T, None]:
        loop, woken, turn = asyncio.get_running_loop(), asyncio.Event(), threading.Lock()

        def wake() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(woken.set)

        running = call(Inbox(wake))

        def advance(answer: object) -> Any:
            with turn, suppress(StopIteration):
                return running.send(answer)
            return END

        def close() -> None:
            with turn:  # A cancelled caller may have left the call at work.
                running.close()

        yielded = answer = None
        source = _Source(actions)
        try:
            while (yielded := await self.call(advance, answer)) is not END:
                answer = None
                if isinstance(yielded, Sleep):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(yielded.seconds):
                            await woken.wait()
                    if yielded.gather:
                        await asyncio.sleep(yielded.gather)
                    woken.clear()
                elif isinstance(yielded, Pull):
                    answer = await source.next(yielded, woken)
                else:
                    yield yielded
        finally:
            source.close()
            if yielded is not END:
                closing = asyncio.wrap_future(self._threads.submit(close))
                await asyncio.wait([closing], timeout=CLOSING)
