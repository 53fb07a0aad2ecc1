"""What the adapters for MCP and Inspect both need of a session."""

import re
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
    """A caller that is cancelled cancels its step, which would hold up every later one."""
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
        ceiling = re.match(rf"{name}: profile \S+ allows ([\d.]+) at most", str(refusal))
        if not ceiling or not float(ceiling[1]):
            raise
    return await work(float(ceiling[1]))
