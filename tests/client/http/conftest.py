from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Client
from goldcage._backends import calls
from tests.support.doors import Door
from tests.support.proxy import Proxy
from tests.support.waiting import WAIT


@pytest.fixture
def door(redis_server):
    with Door(redis_server.url, "http") as opened:
        yield opened


@pytest.fixture
def proxy(door):
    with Proxy(door.served.port) as started:
        yield started


@pytest.fixture
def behind(door, proxy):
    """A client whose connections pass through `proxy`."""
    with Client(proxy.url.replace("redis:", "http:"), key=door.served.key()) as client:
        yield client


@pytest.fixture
def background(monkeypatch):
    """Runs a waiter that only a wake-up can help."""
    monkeypatch.setattr(calls, "LOOK_AGAIN", 10 * WAIT)
    monkeypatch.setattr(calls.Deadline, "sleep", lambda self, *_: calls.Sleep(self.left))
    with ThreadPoolExecutor() as threads:
        yield threads.submit
