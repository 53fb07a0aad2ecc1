"""What one run of Inspect holds: a client for each tenant, its images and its open sessions."""

import asyncio
from dataclasses import dataclass, field

import anyio

from goldcage import AsyncClient, AsyncSession, ImageInfo
from goldcage.inspect_ai.config import Config


@dataclass
class Run:
    """The clients, builds and open sessions of one run of Inspect."""

    clients: dict[str, AsyncClient] = field(default_factory=dict)
    builds: dict[Config, asyncio.Task[ImageInfo]] = field(default_factory=dict)
    sessions: dict[str, AsyncSession] = field(default_factory=dict)


_runs: dict[asyncio.AbstractEventLoop, Run] = {}


def this_run() -> Run:
    return _runs.setdefault(asyncio.get_running_loop(), Run())


def shared(tenant: str) -> AsyncClient:
    clients = this_run().clients
    if tenant not in clients:
        clients[tenant] = AsyncClient(tenant=tenant)
    return clients[tenant]


async def release() -> None:
    with anyio.CancelScope(shield=True):
        for client in _runs.pop(asyncio.get_running_loop(), Run()).clients.values():
            await client.close()
