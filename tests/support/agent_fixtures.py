"""One fleet for a folder of agents' tests. Each test has a tenant, and so sessions, of its own."""

import secrets
import socket

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from tests.support.agents import Sessions
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer

POLICY = """
[profiles.listed]
hosts = ["listed.example"]

[profiles.rootless]
root = false

[profiles.tight]
max_timeout = 3
max_lifetime = 900
max_output = 4096

[[rules]]
name = "no-such-words"
text = ["forbidden-word"]
deny = true

[[rules]]
tenants = ["denied-long"]
above = { timeout = 60 }
deny = true

[[rules]]
tenants = ["raised-long"]
above = { timeout = 60 }
min_risk = "high"

[tenants.one-at-a-time]
max_sessions = 1
"""


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="package")
def shared(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    (folder / "policy.toml").write_text(POLICY)
    with RedisServer(folder / "redis") as redis, Fleet(redis.url, folder / "fleet") as fleet:
        fleet.env = {"GOLDCAGE_REDIS_URL": redis.url, "GOLDCAGE_POLICY": f"{folder}/policy.toml"}
        fleet.start_worker(env=fleet.env, warm=1)
        yield fleet


@pytest.fixture(scope="package")
def pair(shared):
    env = shared.env | {
        "GOLDCAGE_MCP_MEMORY_MB": 200,
        "GOLDCAGE_MCP_MAX_HANDLES": 2,
        "GOLDCAGE_MCP_ORIGINS": "https://listed.example",
    }
    with Gateway(shared, env) as first, Gateway(shared, env) as second:
        yield first, second


@pytest.fixture
def found(shared, monkeypatch):
    """This process finds the shared fleet."""
    for name, value in shared.env.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def tenant():
    return f"t{secrets.token_hex(4)}"


@pytest.fixture
def sessions(shared, tenant):
    with Ledger(Settings.load(redis_url=shared.url)) as ledger:
        made = Sessions(ledger, tenant)
        yield made
        for each in made.all():
            ledger.sessions.close(each.id)


@pytest.fixture
def offline(monkeypatch):
    """Fails a test whose libraries look up any host but this one, for a tokenizer or a trace."""
    asked, real = [], socket.getaddrinfo

    def look_up(host, *args, **options):
        if host not in ("127.0.0.1", "localhost", b"127.0.0.1"):
            asked.append(host)
            raise OSError(f"tests do not reach {host}")
        return real(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    yield
    assert not asked
