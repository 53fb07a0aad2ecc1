"""One call of a tool: its session, and the time that it has."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from goldcage import AsyncClient, AsyncSession
from goldcage.adapter_tools import unfinished_jobs
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_servers.mcp import wording
from goldcage_servers.mcp.output import LAST_LOOK
from goldcage_servers.mcp.progress import Progress
from goldcage_servers.mcp.replies import Refusal
from goldcage_servers.mcp.settings import McpSettings


@dataclass(frozen=True)
class ToolCall:
    """What a tool needs to serve one call."""

    cage: AsyncClient
    session: AsyncSession
    settings: McpSettings
    due: float
    """When it must answer, on anyio's clock, or its client might give up first."""
    progress: Progress
    accepted: Callable[[str], Awaitable[None]] | None = None
    """Notes which job serves the call, for whoever receives the call's cancellation."""

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        """Withdraws work that is not done when the call is due, and says what it waited for."""
        with anyio.CancelScope(deadline=self.due):
            yield
            return
        raise Refusal(wording.withdrawn(await self.in_the_way()))

    async def in_the_way(self) -> str | None:
        """Names the running step, which the others wait for."""
        with anyio.move_on_after(LAST_LOOK), suppress(GoldcageError):
            for job in await unfinished_jobs(self.session):
                if job.status == Status.RUNNING and not job.op:
                    return job.id
        return None
