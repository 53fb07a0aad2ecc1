import os
import signal

import pytest

from goldcage import Client
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_workers.images.store import ImageStore
from tests.support.by_hand import Clock, Hand
from tests.support.environment import forget_the_users_fleet
from tests.support.fleet import Fleet
from tests.support.gateway import gateway as gateway
from tests.support.redis_server import RedisServer

pytest_plugins = ["tests.tiers"]

# Here, because any folder's tests may be the first to import one.
pytest.register_assert_rewrite(
    "tests.support.agents",
    "tests.workers.egress.whole_way",
    "tests.workers.images.checks",
    "tests.support.cli",
    "tests.workers.sessions.support",
)

forget_the_users_fleet()
# Tests signal and inspect a worker's process, however many cores their host has.
os.environ.setdefault("GOLDCAGE_WORKER_PROCESSES", "1")

# A run in the background starts with these ignored, which every child would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)


@pytest.fixture(scope="session")
def base_image():
    """A fixture that starts sandboxes asks for this, which marks its tests `needs_setup`."""
    return ImageStore(Settings.load().home).get("base")


@pytest.fixture
def redis_server(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def fleet(redis_server, tmp_path):
    with Fleet(redis_server.url, tmp_path / "fleet") as started:
        yield started


@pytest.fixture
def cage(redis_server):
    with Client(redis_server.url) as client:
        yield client


@pytest.fixture
def ledger(redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url)) as opened:
        yield opened


@pytest.fixture
def hand(ledger):
    return Hand(ledger)


@pytest.fixture
def clock(redis_server, monkeypatch):
    return Clock(redis_server.client, monkeypatch)
