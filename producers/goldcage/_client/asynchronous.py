"""The client for asyncio."""

import inspect
from collections.abc import (
    AsyncGenerator,
    Callable,
    Mapping,
    Sequence,
)
from contextlib import aclosing
from functools import partial
from pathlib import PurePath
from typing import Self, Unpack

from goldcage._backends import builds
from goldcage._backends.base import named, snapshot_named
from goldcage._backends.sessions import SessionBackend
from goldcage._client.batch import WINDOW, Batch
from goldcage._client.connect import connect
from goldcage._client.driver_async import Actions, Driver, ThreadPoolDriver
from goldcage._client.job_async import AsyncJob
from goldcage._client.opening import Opening
from goldcage._client.session_async import AsyncSession
from goldcage_core.contract.action import Action
from goldcage_core.contract.build_jobs import BuildOptions
from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.operations import Open
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.session import OnIdle
from goldcage_core.contract.snapshots import Snapshot


class AsyncClient:
    """Submits actions as `Client` does. Await its calls; read `map` and `logs` with `async for`."""

    def __init__(
        self, url: str | None = None, *, tenant: str = "default", key: str | None = None
    ) -> None:
        backend, sessions = connect(url, tenant, key)
        self._use(ThreadPoolDriver(backend), sessions)

    @classmethod
    def _borrowed(cls, driver: Driver, sessions: SessionBackend) -> Self:
        """Makes a client on somebody else's threads and connections. It is not to be closed."""
        client = cls.__new__(cls)
        client._use(driver, sessions)
        return client

    def _use(self, driver: Driver, sessions: SessionBackend) -> None:
        self._driver, self._backend, self._sessions = driver, driver.backend, sessions

    async def run(self, action: Action, wait: float | None = None) -> Result:
        return await self._driver.one(partial(self._backend.run, action, wait))

    async def submit(self, action: Action) -> AsyncJob:
        return AsyncJob(self._driver, await self._driver.call(self._backend.submit, action))

    def job(self, job_id: str) -> AsyncJob:
        return AsyncJob(self._driver, job_id, self._sessions)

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
        image: str | None = None,
        profile: str | None = None,
        memory_mb: int | None = None,
        cpus: float | None = None,
        disk_mb: int | None = None,
        max_processes: int | None = None,
        user: str | int | None = None,
        cwd: str | PurePath | None = None,
        env: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | Sequence[str] | None = None,
        snapshot: str | None = None,
        idle: float | None = None,
        lifetime: float | None = None,
        on_idle: OnIdle | None = None,
        deadline: float | None = None,
        on_deadline: OnIdle | None = None,
        durable: bool | None = None,
        wait: float | None = None,
    ) -> Opening[AsyncSession]:
        """Opens an `AsyncSession`, under `await` or `async with`."""
        opening = Open.of(
            risk=risk,
            image=image,
            profile=profile,
            memory_mb=memory_mb,
            cpus=cpus,
            disk_mb=disk_mb,
            max_processes=max_processes,
            user=user,
            cwd=cwd,
            env=env,
            labels=labels,
            snapshot=snapshot,
            idle=idle,
            lifetime=lifetime,
            on_idle=on_idle,
            deadline=deadline,
            on_deadline=on_deadline,
            durable=durable,
        )

        async def opened() -> AsyncSession:
            session_id = await self._driver.one(partial(self._sessions.open, opening, wait))
            return AsyncSession(self._driver, self._sessions, session_id, owned=True)

        return Opening(opened())

    def attach(self, session_id: str) -> Opening[AsyncSession]:
        async def attached() -> AsyncSession:
            info = await self._driver.call(self._sessions.info, session_id)
            return AsyncSession(self._driver, self._sessions, info.id, owned=False)

        return Opening(attached())

    async def build_image(
        self,
        name: str,
        context: str | PurePath | None = None,
        *,
        dockerfile: str | bytes | PurePath | None = None,
        source: str | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        cache: bool = True,
        on_log: Callable[[LogChunk], object] | None = None,
        wait: float | None = None,
        **options: Unpack[BuildOptions],
    ) -> ImageInfo:
        """Builds an image as `Client` does. `on_log` may be a coroutine function."""
        given = builds.named(name, context, dockerfile, source, build_args, target, cache, options)
        call = self._driver.drive(partial(builds.run, self._backend, given, wait, bool(on_log)))
        async with aclosing(call):
            while isinstance(found := await anext(call), LogChunk):
                assert on_log
                if inspect.isawaitable(done := on_log(found)):
                    await done
        return found

    async def submit_build(
        self,
        name: str,
        context: str | PurePath | None = None,
        *,
        dockerfile: str | bytes | PurePath | None = None,
        source: str | None = None,
        build_args: Mapping[str, str] | None = None,
        target: str | None = None,
        cache: bool = True,
        **options: Unpack[BuildOptions],
    ) -> AsyncJob:
        given = builds.named(name, context, dockerfile, source, build_args, target, cache, options)
        return self.job(await self._driver.call(builds.submit, self._backend, given))

    async def image(self, name: str) -> ImageInfo:
        return await self._driver.call(self._backend.image, name)

    async def images(self) -> list[ImageInfo]:
        return await self._driver.call(self._backend.images)

    async def delete_image(self, name: str) -> bool:
        return await self._driver.call(self._backend.delete_image, name)

    async def snapshot(self, id_or_name: str) -> Snapshot:
        return await self._driver.call(self._backend.snapshot, snapshot_named(id_or_name))

    async def snapshots(self) -> list[Snapshot]:
        return await self._driver.call(self._backend.snapshots)

    async def delete_snapshot(self, id_or_name: str) -> bool:
        return await self._driver.call(self._backend.delete_snapshot, snapshot_named(id_or_name))

    async def close(self) -> None:
        await self._driver.call(self._backend.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
