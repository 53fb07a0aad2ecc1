"""A gateway drops the stream of a client that has vanished, and of no other."""

import socket
from contextlib import closing

import pytest
from websockets.sync.client import connect

from goldcage._backends.http import bridge, bridges, streams
from goldcage._backends.http.link import Link
from goldcage_core.stream_socket import is_closed
from tests.support.doors import Served
from tests.support.proxy import Proxy
from tests.support.streams import HELD, FarEnd, fill, read_all
from tests.support.waiting import SLOWNESS, WAIT, until

PING_EVERY = 0.4 * SLOWNESS


@pytest.fixture
def served(site, monkeypatch):
    monkeypatch.setattr(bridges, "TICK", PING_EVERY / 2)
    monkeypatch.setattr(bridge, "PING_EVERY", 1)
    monkeypatch.setattr(bridge, "SILENT_AFTER", 10**6)
    served = Served(site.redis.url, ws_ping_interval=PING_EVERY)
    yield served
    served.stop()


def test_a_client_that_vanishes_is_dropped_and_those_that_wait_are_not(served, ledger):
    far, key = FarEnd(ledger), served.key()
    session = far.open()
    url = f"ws://127.0.0.1:{served.port}/v1/sessions/{session.id}/ports/{HELD.number}"
    with (
        closing(Link(served.url, key, 0)) as link,
        connect(url, additional_headers={"Authorization": f"Bearer {key}"}, proxy=None) as idle,
        far.take() as to_idle,
        streams.dial(link, session.id, HELD) as not_reading,
        far.take() as to_not_reading,
        streams.dial(link, session.id, HELD) as held_back,
        far.take() as to_held_back,
        Proxy(served.port) as proxy,
        closing(Link(proxy.url.replace("redis", "http"), key, 0)) as lost_link,
    ):
        down, up = fill(to_not_reading), fill(held_back)
        with streams.dial(lost_link, session.id, HELD), far.take() as to_vanished:
            proxy.silence()
            until(lambda: is_closed(to_vanished), "the vanished client's stream to end")
            proxy.reset()

        to_idle.sendall(b"x")
        to_not_reading.shutdown(socket.SHUT_WR)
        held_back.shutdown(socket.SHUT_WR)
        assert idle.recv(WAIT) == b"x"
        assert (len(read_all(not_reading)), len(read_all(to_held_back))) == (down, up)
