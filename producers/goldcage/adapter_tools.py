"""What adapters, such as the MCP server and Inspect's provider, all need of a session."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio

from goldcage import AsyncSession
from goldcage_core.contract.action import Action
from goldcage_core.contract.result import Result
from goldcage_core.errors import GoldcageError, InvalidAction

T = TypeVar("T")


async def run_step(
    session: AsyncSession,
    action: Action,
    accepted: Callable[[str], Awaitable[None]] | None = None,
) -> Result:
    """Runs a step, and cancels it if its caller is cancelled, or it would hold up later ones."""
    # Or a cancellation could fall between the job's acceptance and our learning its id.
    with anyio.CancelScope(shield=True):
        job = await session.submit(action)
    try:
        if accepted:
            await accepted(job.id)
        return await job.result()
    except BaseException:
        with anyio.CancelScope(shield=True), suppress(GoldcageError):
            await job.cancel()
        raise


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
