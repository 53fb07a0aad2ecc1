"""A session, for asyncio."""

import asyncio
import builtins
from collections.abc import Callable, Mapping
from functools import partial
from typing import Self, TypeVar

from goldcage._backends.calls import Call
from goldcage._backends.dialling import dialled
from goldcage._backends.forks import fork
from goldcage._backends.leaving import tidy
from goldcage._backends.processes.route import Route
from goldcage._backends.processes.starting import Found, Tty, find, starting
from goldcage._backends.sessions import AnyPath, AnyUser, SessionBackend
from goldcage._client.driver_async import Driver
from goldcage._client.job_async import AsyncJob, submitted
from goldcage._client.opening import Opening
from goldcage._client.process_async import AsyncProcess
from goldcage._client.session_order import Turns
from goldcage._client.shell import AsyncShell
from goldcage._client.streams_async import open_streams
from goldcage._client.watch import AsyncWatcher
from goldcage_core.contract.action import Action
from goldcage_core.contract.addresses import USUAL_LIFE
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.live import Port
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    MakeFolder,
    Move,
    Pause,
    Read,
    Remove,
    SaveImage,
    Start,
    Stat,
    StopInterpreter,
    TakeSnapshot,
    Upload,
    Walk,
    Watch,
    Write,
)
from goldcage_core.contract.result import FileInfo, Result
from goldcage_core.contract.session_info import SessionInfo, SessionState
from goldcage_core.contract.snapshots import Snapshot

T = TypeVar("T")


class AsyncSession:
    """One sandbox that is kept across actions, as `Session` is, whose calls are awaited."""

    def __init__(
        self, driver: Driver, sessions: SessionBackend, session_id: str, *, owned: bool
    ) -> None:
        self.id = session_id
        self._driver, self._sessions, self._owned = driver, sessions.prompt(), owned
        self._turns = Turns()

    def __repr__(self) -> str:
        return f"AsyncSession({self.id!r})"

    async def run(self, action: Action, wait: float | None = None) -> Result:
        return await self._in_turn(partial(self._sessions.run, self.id, action, wait))

    async def submit(self, action: Action) -> AsyncJob:
        async with self._turns.next():
            return await submitted(self._driver, partial(self._sessions.submit, self.id), action)

    def shell(self, name: str | None = None) -> AsyncShell:
        return AsyncShell(self.run, self.submit, name)

    async def stop_interpreter(self, name: str | None = None) -> None:
        await self._perform(lambda: StopInterpreter.of(name))

    async def start(
        self, action: Action, tty: Tty = False, *, wait: float | None = None
    ) -> AsyncProcess:
        return await self._start(starting(action, tty), wait)

    async def processes(self) -> builtins.list[AsyncProcess]:
        running = await self._driver.call(self._sessions.processes, self.id)
        return [self._process(each) for each in running]

    async def process(self, process_id: str) -> AsyncProcess:
        call = partial(find, self._driver.backend, self.id, process_id, None)
        return self._process(await self._driver.one(call))

    async def url(self, port: int, expires: float = USUAL_LIFE) -> str:
        return await self._driver.call(self._sessions.url, self.id, port, expires)

    async def connect(self, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Connects to a TCP port of the sandbox, as `asyncio.open_connection` does."""
        dial = partial(dialled, partial(self._sessions.dial, self.id, Port(port)))
        return await open_streams(await self._driver.one(dial))

    async def read(
        self,
        path: AnyPath,
        limit: int | None = None,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> bytes:
        return await self._perform(lambda: Read.of(path, limit).by(user, cwd))

    async def write(
        self,
        path: AnyPath,
        content: bytes | AnyPath,
        *,
        attributes: Mapping[str, str] | None = None,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        await self._perform(lambda: Write.of(path, content, attributes).by(user, cwd))

    async def list(
        self, path: AnyPath = ".", *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> builtins.list[FileInfo]:
        return await self._perform(lambda: List.of(path).by(user, cwd))

    async def walk(
        self,
        path: AnyPath = ".",
        depth: int = 1,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> builtins.list[FileStat]:
        return await self._perform(lambda: Walk.of(path, depth).by(user, cwd))

    async def stat(
        self,
        path: AnyPath,
        *,
        follow: bool = False,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> FileStat:
        return await self._perform(lambda: Stat.of(path, follow).by(user, cwd))

    async def remove(
        self,
        path: AnyPath,
        recursive: bool = False,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        await self._perform(lambda: Remove.of(path, recursive).by(user, cwd))

    async def move(
        self,
        source: AnyPath,
        destination: AnyPath,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> None:
        await self._perform(lambda: Move.of(source, destination).by(user, cwd))

    async def mkdir(
        self, path: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> bool:
        return await self._perform(lambda: MakeFolder.of(path).by(user, cwd))

    def watch(
        self,
        path: AnyPath = ".",
        recursive: bool = False,
        *,
        user: AnyUser = None,
        cwd: AnyPath | None = None,
    ) -> Opening[AsyncWatcher]:
        """Begins an `AsyncWatcher`, under `await` or `async with`."""
        watch = Watch.of(path, recursive).by(user, cwd)

        async def begun() -> AsyncWatcher:
            route = (await self._start(watch, None))._route
            return await AsyncWatcher(self._driver, route, watch).begin()

        return Opening(begun())

    async def upload(
        self, local: AnyPath, remote: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> None:
        await self._perform(lambda: Upload.of(local, remote).by(user, cwd))

    async def download(
        self, remote: AnyPath, local: AnyPath, *, user: AnyUser = None, cwd: AnyPath | None = None
    ) -> dict[str, str]:
        return await self._perform(lambda: Download.of(remote, local).by(user, cwd))

    async def save_image(self, name: str) -> ImageInfo:
        return await self._perform(lambda: SaveImage.of(name))

    async def snapshot(self, name: str | None = None, keep: float | None = None) -> Snapshot:
        return await self._perform(lambda: TakeSnapshot.of(name, keep))

    async def fork(
        self, count: int = 1, *, wait: float | None = None
    ) -> builtins.list["AsyncSession"]:
        driver, sessions = self._driver, self._sessions
        copies = await self._in_turn(partial(fork, driver.backend, sessions, self.id, count, wait))
        return [AsyncSession(driver, sessions, each, owned=True) for each in copies]

    async def pause(self) -> None:
        await self._perform(Pause)

    async def set_deadline(self, seconds: float) -> None:
        await self._driver.call(self._sessions.set_deadline, self.id, seconds)

    async def info(self) -> SessionInfo:
        return await self._driver.call(self._sessions.info, self.id)

    async def state(self) -> SessionState:
        return (await self.info()).state

    async def close(self) -> None:
        # Shielded, since the task that leaves a session is often being cancelled.
        await asyncio.shield(self._driver.call(self._sessions.close, self.id))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, failure: object = None, *_: object) -> None:
        if self._owned and failure:
            await asyncio.shield(self._driver.call(tidy, partial(self._sessions.close, self.id)))
        elif self._owned:
            await self.close()

    async def _start(self, step: Start | Watch, wait: float | None) -> AsyncProcess:
        call = partial(self._sessions.start, self.id, step, wait)
        return self._process(await self._driver.one(call))

    def _process(self, found: Found) -> AsyncProcess:
        route = Route(self._driver.backend, self._sessions, self.id, found.id)
        return AsyncProcess(self._driver, route, found)

    async def _perform(self, make: Callable[[], FileOperation[T]]) -> T:
        def call(inbox: Inbox) -> Call[T]:
            # Made in here, on a thread, as a local file may have to be read.
            yield from self._sessions.perform(self.id, make(), inbox)

        return await self._in_turn(call)

    async def _in_turn(self, call: Callable[[Inbox], Call[T]]) -> T:
        async with self._turns.next() as turn:
            return await self._driver.one(partial(turn.until_accepted, call))
