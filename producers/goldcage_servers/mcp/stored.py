"""A connection at a gateway, which the ledger remembers under its tenant's name."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from goldcage import AsyncClient, AsyncSession
from goldcage.server_api import Actions, Backend, Call, RedisSessions
from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import GoldcageError, JobNotFound, Unavailable
from goldcage_core.ledger.access.mcp_connections import Connections
from goldcage_servers.gateway.problems import Problem, describe
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.mcp.sandbox import NONE_YET, destroy

T = TypeVar("T")

ENDED = "this connection has ended, or never was; connect again"


class _OnGateway:
    """Drives a tenant's calls on the gateway's own threads and connections."""

    def __init__(self, gateway: Gateway, backend: Backend[Any]) -> None:
        self._gateway, self.backend = gateway, backend

    async def call(self, work: Callable[..., T], *args: object) -> T:
        return await self._gateway.call(work, *args)

    async def one(self, call: Callable[[Inbox], Call[T]]) -> T:
        try:
            return await self._gateway.one(call)
        except Problem as stopping:
            raise Unavailable(stopping.detail) from None

    def drive(self, call: Callable[[Inbox], Call[T]], actions: Actions = ()) -> NoReturn:
        raise NotImplementedError("no tool follows a log or runs a batch")


class Stored:
    def __init__(self, gateway: Gateway, tenant: str, id: str) -> None:
        backend = gateway.backend(tenant)
        self.cage = AsyncClient._borrowed(_OnGateway(gateway, backend), RedisSessions(backend))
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

    def detail(self, error: GoldcageError) -> str:
        """The fleet's addresses and files are for the gateway's log, not for a tenant."""
        return str(describe(error)["detail"])

    async def cancel(self, call: str) -> None:
        for job_id in await self._call(self._all.cancel, self._id, call):
            with suppress(JobNotFound):
                await self.cage.job(job_id).cancel()

    async def end(self) -> None:
        held = await self._call(self._all.end, self._id)
        await destroy(self.cage, held or NONE_YET)


def _still(held: str | None) -> str:
    if held is None:
        raise GoldcageError(ENDED)
    return held
