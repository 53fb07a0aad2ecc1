from contextlib import asynccontextmanager

import pytest
from mcp import Client

from goldcage import AsyncClient
from goldcage_servers.mcp.server import build
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.stdio import local_caller
from tests.support.agent_fixtures import anyio_backend as anyio_backend
from tests.support.agent_fixtures import found as found
from tests.support.agent_fixtures import offline as offline
from tests.support.agent_fixtures import pair as pair
from tests.support.agent_fixtures import sessions as sessions
from tests.support.agent_fixtures import shared as shared
from tests.support.agent_fixtures import tenant as tenant


@pytest.fixture
def connect(found, tenant, sessions):
    """Gives clients of a server in this process. The fleet is real."""

    @asynccontextmanager
    async def connected(url=None, mode="legacy", defaults=McpSettings, **settings):
        async with AsyncClient(url, tenant=tenant) as cage:
            caller = local_caller(cage)
            async with Client(build(defaults(**settings), lambda _: caller), mode=mode) as client:
                yield client

    return connected


@pytest.fixture
def key(pair, tenant):
    return pair[0].key(tenant)
