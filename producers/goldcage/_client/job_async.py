"""A submitted job, for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any, Self

from goldcage._backends.leaving import behind
from goldcage._backends.processes.output import of_any_job
from goldcage._backends.sessions import SessionBackend
from goldcage._client.driver_async import Driver
from goldcage_core.contract.action import Action, an_action
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.status import Status


class AsyncJob:
    """A submitted action, as `Job` is, whose calls are awaited."""

    def __init__(self, driver: Driver, job_id: str, sessions: SessionBackend | None = None) -> None:
        self.id = job_id
        self._driver, self._backend, self._sessions = driver, driver.backend, sessions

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
        call = partial(of_any_job, self._backend, self._sessions, self.id, follow)
        return self._driver.drive(call)


async def submitted(driver: Driver, submit: Callable[[Action], str], action: Action) -> AsyncJob:
    """Submits an action. If the caller is cancelled, so is a job that nobody could ever name."""
    if an_action(action).key:
        return AsyncJob(driver, await driver.call(submit, action))
    sending = asyncio.ensure_future(driver.call(submit, action))

    async def cancel() -> None:
        await AsyncJob(driver, await sending).cancel()

    try:
        return AsyncJob(driver, await asyncio.shield(sending))
    except asyncio.CancelledError:
        behind(cancel())
        raise
