"""`Session`, for asyncio."""

import asyncio
import builtins
from collections.abc import Callable, Coroutine, Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from goldcage._backends.calls import Call
from goldcage._backends.sessions import AnyPath, SessionBackend
from goldcage._client.session_order import Turns
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.session_files import a_limit, a_path, as_bytes
from goldcage_core.contract.session_info import SessionState

if TYPE_CHECKING:
    from goldcage._client.asynchronous import AsyncJob

T = TypeVar("T")


class _Driver(Protocol):
    async def one(self, call: Callable[[Inbox], Call[T]], /) -> T: ...
    async def call(self, work: Callable[..., T], /, *args: object) -> T: ...


class AsyncSession:
    """`Session`, for asyncio: await its calls."""

    def __init__(
        self,
        backend: SessionBackend,
        driver: _Driver,
        job: Callable[[str], "AsyncJob"],
        session_id: str,
        *,
        owned: bool,
    ) -> None:
        self.id = session_id
        self._backend, self._driver, self._job, self._owned = backend.prompt(), driver, job, owned
        self._turns = Turns()

    @classmethod
    def _open(
        cls,
        backend: SessionBackend,
        driver: _Driver,
        job: Callable[[str], "AsyncJob"],
        options: SessionOptions,
        wait: float | None,
    ) -> "Opening":
        async def opened() -> AsyncSession:
            session_id = await driver.one(partial(backend.open, options, wait))
            return cls(backend, driver, job, session_id, owned=True)

        return Opening(opened())

    @classmethod
    def _attach(
        cls,
        backend: SessionBackend,
        driver: _Driver,
        job: Callable[[str], "AsyncJob"],
        session_id: str,
    ) -> "Opening":
        async def attached() -> AsyncSession:
            info = await driver.call(backend.info, session_id)
            return cls(backend, driver, job, info.id, owned=False)

        return Opening(attached())

    def __repr__(self) -> str:
        return f"AsyncSession({self.id!r})"

    async def run(self, action: Action, wait: float | None = None) -> Result:
        return await self._in_turn(partial(self._backend.run, self.id, action, wait))

    async def submit(self, action: Action) -> "AsyncJob":
        async with self._turns.next():
            return self._job(await self._driver.call(self._backend.submit, self.id, action))

    async def read(self, path: AnyPath, limit: int | None = None) -> bytes:
        call = partial(self._backend.read, self.id, a_path(path), a_limit(limit))
        return await self._in_turn(call)

    async def write(self, path: AnyPath, content: bytes | AnyPath) -> None:
        # Called on a thread, as a local file may have to be read.
        await self._in_turn(
            lambda inbox: self._backend.write(self.id, a_path(path), as_bytes(content), inbox)
        )

    async def list(self, path: AnyPath = ".") -> builtins.list[FileInfo]:
        return await self._in_turn(partial(self._backend.list, self.id, a_path(path)))

    async def state(self) -> SessionState:
        return (await self._driver.call(self._backend.info, self.id)).state

    async def close(self) -> None:
        # Shielded, since the task that leaves a session is often being cancelled.
        await asyncio.shield(self._driver.call(self._backend.close, self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            await self.close()

    async def _in_turn(self, call: Callable[[Inbox], Call[T]]) -> T:
        async with self._turns.next() as turn:
            return await self._driver.one(partial(turn.until_accepted, call))


class Opening(Coroutine[Any, Any, AsyncSession]):
    """A coroutine that gives a session, and that `async with` takes too."""

    def __init__(self, coming: Coroutine[Any, Any, AsyncSession]) -> None:
        self._coming = coming

    def __await__(self) -> Generator[Any, Any, AsyncSession]:
        return self._coming.__await__()

    def send(self, value: Any) -> Any:
        return self._coming.send(value)

    def throw(self, *error: Any) -> Any:
        return self._coming.throw(*error)

    def close(self) -> None:
        self._coming.close()

    async def __aenter__(self) -> AsyncSession:
        self._session = await self._coming
        return self._session

    async def __aexit__(self, *_: object) -> None:
        await self._session.__aexit__()
