"""The client for asyncio. Waiting costs no thread; short calls share a few."""

import asyncio
import contextvars
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    Callable,
    Generator,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from goldcage._backends.base import Backend, named
from goldcage._backends.calls import END, NOT_YET, Call, Pull, Sleep
from goldcage._backends.sessions import SessionBackend
from goldcage._client.batch import WINDOW, Batch
from goldcage._client.connect import connect
from goldcage._client.session_async import AsyncSession, Opening
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.status import Status

T = TypeVar("T")
Actions = Iterable[Action] | AsyncIterable[Action]


class _Source:
    """A caller's actions. One that is slow to come holds back no result."""

    def __init__(self, actions: Actions) -> None:
        self._actions = aiter(actions) if isinstance(actions, AsyncIterable) else iter(actions)
        self._coming: asyncio.Future[object] | None = None

    async def next(self, pull: Pull, rung: asyncio.Event) -> object:
        try:
            if isinstance(self._actions, Iterator):
                return next(self._actions, END)
            self._coming = self._coming or asyncio.ensure_future(anext(self._actions, END))
            ringing = asyncio.ensure_future(rung.wait())
            try:
                either: list[asyncio.Future[Any]] = [self._coming, ringing]
                await asyncio.wait(either, timeout=pull.seconds(), return_when="FIRST_COMPLETED")
            finally:
                ringing.cancel()
            rung.clear()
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
    """Runs a core's calls off the event loop, and does their waiting on it."""

    backend: Backend[Any]

    async def call(self, work: Callable[..., T], *args: object) -> T: ...

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T: ...

    def drive(
        self, call: Callable[[Inbox], Call[T]], actions: Actions = ()
    ) -> AsyncGenerator[T, None]: ...


class _OwnThreads:
    def __init__(self, backend: Backend[Any]) -> None:
        self.backend = backend
        # Its threads end when the client is collected, so a call may still clean up after `close`.
        self._threads = ThreadPoolExecutor(backend.threads, "goldcage")

    async def call(self, work: Callable[..., T], *args: object) -> T:
        # The copied context carries the caller's span.
        in_context = partial(contextvars.copy_context().run, work, *args)
        return await asyncio.get_running_loop().run_in_executor(self._threads, in_context)

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T:
        (value,) = [value async for value in self.drive(call)]
        return value

    async def drive(
        self, call: Callable[[Inbox], Call[T]], actions: Actions = ()
    ) -> AsyncGenerator[T, None]:
        loop, rung, turn = asyncio.get_running_loop(), asyncio.Event(), threading.Lock()

        def ring() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(rung.set)

        steps = call(Inbox(ring))

        def advance(answer: object) -> Any:
            with turn, suppress(StopIteration):
                return steps.send(answer)
            return END

        def close() -> None:
            with turn:  # A cancelled caller may have left a step under way.
                steps.close()

        step = answer = None
        source = _Source(actions)
        try:
            while (step := await self.call(advance, answer)) is not END:
                answer = None
                if isinstance(step, Sleep):
                    with suppress(TimeoutError):
                        async with asyncio.timeout(step.seconds):
                            await rung.wait()
                    if step.gather:
                        await asyncio.sleep(step.gather)
                    rung.clear()
                elif isinstance(step, Pull):
                    answer = await source.next(step, rung)
                else:
                    yield step
        finally:
            source.close()
            if step is not END:
                await asyncio.shield(loop.run_in_executor(self._threads, close))


class AsyncJob:
    """`Job`, for asyncio."""

    def __init__(self, driver: Driver, job_id: str) -> None:
        self.id = job_id
        self._driver, self._backend = driver, driver.backend

    def __repr__(self) -> str:
        return f"AsyncJob({self.id!r})"

    def __await__(self) -> Generator[Any, None, Self]:
        """Checks that the job exists, for `await cage.job(id)`."""
        yield from self.state().__await__()
        return self

    async def state(self) -> Status:
        return await self._driver.call(self._backend.state, self.id)

    async def result(self, wait: float | None = None) -> Result:
        return await self._driver.one(partial(self._backend.result, self.id, wait))

    async def cancel(self) -> None:
        await self._driver.call(self._backend.cancel, self.id)

    def logs(self, follow: bool = False) -> AsyncGenerator[LogChunk, None]:
        return self._driver.drive(partial(self._backend.logs, self.id, follow))


class AsyncClient:
    """`Client`, for asyncio: await its calls, and read `map` and `logs` with `async for`."""

    def __init__(
        self, url: str | None = None, *, tenant: str = "default", key: str | None = None
    ) -> None:
        backend, sessions = connect(url, tenant, key)
        self._use(_OwnThreads(backend), sessions)

    @classmethod
    def _borrowed(cls, driver: Driver, sessions: SessionBackend) -> Self:
        """A client on threads and connections that are somebody else's. It is not to be closed."""
        client = cls.__new__(cls)
        client._use(driver, sessions)
        return client

    def _use(self, driver: Driver, sessions: SessionBackend) -> None:
        self._driver, self._backend, self._sessions = driver, driver.backend, sessions

    async def run(self, action: Action, wait: float | None = None) -> Result:
        return await self._driver.one(partial(self._backend.run, action, wait))

    async def submit(self, action: Action) -> AsyncJob:
        return self.job(await self._driver.call(self._backend.submit, action))

    def job(self, job_id: str) -> AsyncJob:
        return AsyncJob(self._driver, job_id)

    def map(
        self,
        actions: Actions,
        wait: float | None = None,
        *,
        ordered: bool = True,
        name: str | None = None,
        share_kernel: bool = False,
        window: int = WINDOW,
    ) -> AsyncGenerator[Result, None]:
        batch = Batch(
            self._backend,
            wait=wait,
            ordered=ordered,
            name=name,
            share_kernel=share_kernel,
            window=window,
            in_memory=isinstance(actions, list | tuple),
        )
        return self._driver.drive(batch.steps, actions)

    async def delete_batch(self, name: str) -> bool:
        return await self._driver.call(self._backend.delete_batch, named("name", name))

    def session(
        self,
        *,
        risk: str | None = None,
        image: str = "base",
        profile: str | None = None,
        memory_mb: int = 512,
        cpus: float = 1,
        disk_mb: int = 1024,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        idle: float = 600,
        lifetime: float = 3600,
        wait: float | None = None,
    ) -> Opening:
        """An `AsyncSession`, for `await` or `async with`."""
        options = SessionOptions.of(
            risk=risk,
            image=image,
            profile=profile,
            memory_mb=memory_mb,
            cpus=cpus,
            disk_mb=disk_mb,
            env=env,
            labels=labels,
            idle=idle,
            lifetime=lifetime,
        )
        return AsyncSession._open(self._sessions, self._driver, self.job, options, wait)

    def attach(self, session_id: str) -> Opening:
        return AsyncSession._attach(self._sessions, self._driver, self.job, session_id)

    async def close(self) -> None:
        await self._driver.call(self._backend.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
