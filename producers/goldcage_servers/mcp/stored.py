"""MCP's connections and handles at a gateway, which the ledger has under their tenant's name."""

import asyncio
from contextlib import suppress

from goldcage import AsyncSession
from goldcage_core.errors import GoldcageError, JobNotFound
from goldcage_core.ledger.access.mcp_connections import Connections
from goldcage_core.ledger.access.mcp_handles import HandleCount
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.mcp.sandbox import NONE_YET, destroy

ENDED = "this connection has ended, or never was; connect again"


class Stored:
    """Keeps a connection's session and running calls in Redis, for any gateway to serve."""

    def __init__(self, gateway: Gateway, tenant: str, id: str) -> None:
        self.cage = gateway.client(tenant)
        self.opening = asyncio.Lock()
        self.session: AsyncSession | None = None
        self._call, self._id = gateway.call, id
        self._all = Connections(gateway.ledger.connection, tenant)

    async def exists(self) -> bool:
        return await self._call(self._all.held, self._id) is not None

    async def held(self) -> str:
        return _still(await self._call(self._all.held, self._id))

    async def swap(self, old: str, new: str) -> str:
        return _still(await self._call(self._all.swap, self._id, old, new))

    async def running(self, call: str, job_id: str) -> None:
        if not await self._call(self._all.running, self._id, call, job_id):
            await self.cage.job(job_id).cancel()

    async def cancel(self, call: str) -> None:
        for job_id in await self._call(self._all.cancel, self._id, call):
            with suppress(JobNotFound):
                await self.cage.job(job_id).cancel()

    async def end(self) -> None:
        held = await self._call(self._all.end, self._id)
        await destroy(self.cage, held or NONE_YET)


class StoredPlaces:
    """Counts a tenant's handles, whichever gateway opened them."""

    def __init__(self, gateway: Gateway, tenant: str) -> None:
        self._call, self._count = gateway.call, HandleCount(gateway.ledger.connection, tenant)

    async def take(self, name: str, most: int, seconds: float) -> bool:
        return await self._call(self._count.take, name, most, seconds)

    async def fill(self, name: str, session_id: str) -> None:
        await self._call(self._count.fill, name, session_id)

    async def give_back(self, name: str) -> None:
        await self._call(self._count.give_back, name)


def _still(held: str | None) -> str:
    if held is None:
        raise GoldcageError(ENDED)
    return held
