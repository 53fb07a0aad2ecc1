"""What a process's event stream says besides output. The test plays the process's worker."""

import asyncio
import socket
from contextlib import aclosing, closing
from types import SimpleNamespace

import pytest

from goldcage.server_api import Route
from goldcage_core.config.settings import Settings
from goldcage_core.contract import attach
from goldcage_core.contract.ids import new_id
from goldcage_core.errors import StreamBroken
from goldcage_servers.gateway import process_events
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.state import Gateway
from tests.support.waiting import WAIT


@pytest.fixture
def listen(redis_server):
    """Gives up to `most` of the pieces that follow a stream's opening."""
    settings = Settings.load(redis_url=redis_server.url, redis_patience=0)

    async def heard(dial, most):
        route = Route(gateway.backend("default"), SimpleNamespace(dial=dial), new_id(), new_id())
        async with aclosing(process_events.events(gateway, route, (0, 0), True)) as pieces:
            assert await anext(pieces) == b"retry: 1000\nid: 0-0\n\n"
            return [piece for _ in range(most) if (piece := await anext(pieces, None))]

    with closing(Gateway(settings, GatewaySettings())) as gateway:
        yield lambda *args: asyncio.run(asyncio.wait_for(heard(*args), WAIT))


@pytest.fixture
def pair():
    worker, dialled = socket.socketpair()
    with worker:  # The other end is closed by whoever dialled it.
        yield worker, lambda *_, wake: dialled


def test_a_silent_process_gets_comments(listen, pair, monkeypatch):
    monkeypatch.setattr(process_events, "HEARTBEAT", 0.01)
    assert listen(pair[1], 3) == [b":\n\n"] * 3


def test_what_will_not_pass_ends_it_with_a_problem(listen, pair):
    worker, dial = pair
    worker.sendall(attach.encode(attach.Refused("upgrade")))
    (problem,) = listen(dial, 2)
    assert problem.startswith(b"event: problem\n")
    assert b"refused the stream: upgrade" in problem


def test_what_may_pass_leaves_it_to_be_resumed(listen):
    def dial(*_, wake):
        raise StreamBroken("no answer")

    assert listen(dial, 1) == []
