import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from tests.support.by_hand import Hand
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer

POLICY = """
[profiles.private]
tenants = ["zenith"]

[tenants.small]
max_jobs = 1

[tenants.thrifty]
max_stored_mb = 3
max_keep = 60
"""


@pytest.fixture(scope="package")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "policy.toml").write_text(POLICY)
    (store := folder / "store").mkdir()
    env = {"GOLDCAGE_POLICY": folder / "policy.toml", "GOLDCAGE_STORE": store}
    with (
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder) as fleet,
        Gateway(fleet, env | {"GOLDCAGE_LOG_LEVEL": "debug"}) as gateway,
    ):
        gateway.redis, gateway.fleet, gateway.store, gateway.env = redis, fleet, store, env
        yield gateway


@pytest.fixture
def site(shared):
    """One gateway for most tests, with a store and a policy, on a Redis that is empty again."""
    shared.redis.client.flushall()
    return shared


@pytest.fixture
def ledger(site):
    with Ledger(Settings.load(redis_url=site.redis.url, store=str(site.store))) as opened:
        yield opened


@pytest.fixture
def hand(ledger):
    return Hand(ledger)


@pytest.fixture
def acme(site):
    return site.http(site.key("acme"))


@pytest.fixture
def zenith(site):
    return site.http(site.key("zenith"))


@pytest.fixture
def operator(site):
    return site.http(site.key("default", operator=True))
