import pytest

from goldcage import Client
from tests.support.fleet import Fleet
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.system.faults.witness import Witness


@pytest.fixture
def witness(monkeypatch):
    """Also fails the test if its workers, however they ended, left anything on the host."""
    with Witness() as seeing:
        for name, value in seeing.env.items():
            monkeypatch.setenv(name, value)
        yield seeing
        until(lambda: not seeing.remains(), "every sandbox to be removed")


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.port) as started:
        yield started


@pytest.fixture
def fleet(witness, proxy, redis_server, tmp_path, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_WORKER_WARM", "0")
    with Fleet(redis_server.url, tmp_path / "fleet") as started:
        yield started


@pytest.fixture
def cage(witness, redis_server):
    with Client(redis_server.url) as client:
        yield client
