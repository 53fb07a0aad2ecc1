"""What adapters, such as the MCP server and Inspect's provider, all need of a session."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

import anyio

from goldcage import AsyncClient, AsyncSession
from goldcage._backends import leaving
from goldcage_core.contract.action import Action
from goldcage_core.contract.result import Result
from goldcage_core.errors import InvalidAction, Unavailable

T = TypeVar("T")


async def in_passing(work: Awaitable[object]) -> None:
    """Clears up, even in a task that is being cancelled. Through an outage it goes on behind."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([leaving.behind(work)], timeout=leaving.LINGER)


async def run_step(
    session: AsyncSession,
    action: Action,
    accepted: Callable[[str], Awaitable[None]] | None = None,
) -> Result:
    """Runs a step, and cancels it if its caller is cancelled, or it would hold up later ones."""
    job = await session.submit(action)
    try:
        if accepted:
            with suppress(Unavailable):  # An outage is no reason to lose the step.
                await accepted(job.id)
        return await job.result()
    except BaseException:
        await in_passing(job.cancel())
        raise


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
