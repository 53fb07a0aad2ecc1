"""What adapters, such as the MCP server and Inspect's provider, all need of a session."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import anyio

from goldcage import AsyncClient, AsyncJob, AsyncSession
from goldcage._backends import leaving
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction

T = TypeVar("T")

_PAGE = 500
"""The gateway's largest, and more than a session may have of steps or of processes."""


async def in_passing(work: Awaitable[object]) -> None:
    """Clears up, even in a task that is being cancelled. Through an outage it goes on behind."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([leaving.behind(work)], timeout=leaving.LINGER)


@asynccontextmanager
async def cancelled_if_left(job: AsyncJob) -> AsyncIterator[None]:
    """Cancels the job if its caller is cancelled or fails, as nobody else would."""
    try:
        yield
    except BaseException:
        await in_passing(job.cancel())
        raise


async def job_summary(job: AsyncJob) -> JobSummary:
    return await job._driver.call(job._backend.summary, job.id)


async def unfinished_jobs(session: AsyncSession) -> list[JobSummary]:
    """Lists a session's queued and running jobs, oldest first."""
    driver, found = session._driver, {}
    for status in (Status.QUEUED, Status.RUNNING):  # In this order, one that starts is not missed.
        for job in await driver.call(driver.backend.jobs, session.id, status, _PAGE):
            found[job.id] = job
    return sorted(found.values(), key=lambda job: job.created_at)


async def open_session(
    cage: AsyncClient, given: Mapping[str, Any], *, idle: float, lifetime: float
) -> AsyncSession:
    """Opens a session with the options that were `given`, which are honoured or refused.

    `idle` and `lifetime` are the adapter's own choice, which yields to those and to the profile.
    """

    async def lasting(seconds: float) -> AsyncSession:
        # If the given `idle` does not fit, the profile's refusal says so best.
        fits = given.get("idle", 0) <= seconds
        times = {"idle": min(idle, seconds), "lifetime": seconds if fits else None}
        options: dict[str, Any] = {**times, **given}
        return await cage.session(**options)

    if "lifetime" in given:
        return await lasting(given["lifetime"])
    return await within_ceiling("lifetime", max(lifetime, given.get("idle", 0)), lasting)


async def within_ceiling(name: str, wanted: float, work: Callable[[float], Awaitable[T]]) -> T:
    """Does `work` with the limit that is wanted, or with the profile's ceiling if that is lower.

    Frameworks choose generous limits unasked. Through a gateway, only a refusal shows the ceiling.
    """
    try:
        return await work(wanted)
    except InvalidAction as refusal:
        if refusal.field != name or not refusal.ceiling:
            raise
        ceiling = refusal.ceiling
    return await work(ceiling)
