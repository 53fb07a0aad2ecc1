"""One fleet for E2B's SDKs, with two gateways. Each test has a tenant of its own."""

import os
import secrets
from unittest.mock import patch

import e2b
import pytest

from goldcage_core.config.settings import Settings
from tests.servers.e2b.support import close_all, options, variables
from tests.support.fleet import Fleet
from tests.support.gateway import Gateway
from tests.support.redis_server import RedisServer
from tests.workers.egress.support import Server, reply
from tests.workers.images import built
from tests.workers.notebook import support as notebook

POLICY = """
[profiles.online]
hosts = ["127.0.0.1:{port}"]

[profiles.strict-offline]
root = false

[profiles.strict]
hosts = ["listed.example"]
root = false
max_timeout = 30
max_lifetime = 900
max_output = 65536

[[rules]]
name = "no-such-words"
text = ["forbidden-word"]
deny = true

[tenants.few]
max_sessions = 1
"""


@pytest.fixture(scope="package")
def site(base_image, tmp_path_factory):
    """`gateway` gives sandboxes the profile `online`, and `strict` gives them its namesake."""
    folder = tmp_path_factory.mktemp("e2b")
    (folder / "store").mkdir()
    built.adopt(folder / "home", base_image)
    built.adopt(folder / "home", notebook.image(), "data")
    for name in ("bin", "runsc"):
        (folder / "home" / name).symlink_to(Settings.load().home / name)
    env = {
        "GOLDCAGE_HOME": str(folder / "home"),
        "GOLDCAGE_STORE": str(folder / "store"),
        "GOLDCAGE_POLICY": str(folder / "policy.toml"),
    }
    strict = {"GOLDCAGE_E2B_PROFILE": "strict", "GOLDCAGE_E2B_OFFLINE_PROFILE": "strict-offline"}
    with (
        Server() as listed,
        RedisServer(folder / "redis") as redis,
        Fleet(redis.url, folder / "fleet") as fleet,
    ):
        listed.routes["/"] = reply(b"hello from outside")
        (folder / "policy.toml").write_text(POLICY.format(port=listed.port))
        fleet.start_worker(env=env, warm=1, lease=4)
        with (
            Gateway(fleet, env | {"GOLDCAGE_E2B_PROFILE": "online"}) as fleet.gateway,
            Gateway(fleet, env | strict) as fleet.strict,
        ):
            fleet.listed, fleet.policy = f"http://127.0.0.1:{listed.port}/", folder / "policy.toml"
            yield fleet
            close_all(fleet)


@pytest.fixture(autouse=True)
def local_only():
    """Even a test that forgets its addresses reaches nobody."""
    nowhere = dict.fromkeys(("E2B_API_URL", "E2B_SANDBOX_URL"), "unset://")
    with patch.dict(os.environ, nowhere | {"E2B_DOMAIN": "unused.invalid", "no_proxy": "*"}):
        yield


@pytest.fixture
def tenant(site, local_only):
    """A new tenant, whose key and gateway the SDKs find in the environment."""
    name = f"t{secrets.token_hex(4)}"
    os.environ.update(variables(site.gateway, site.gateway.key(name)))
    yield name
    close_all(site, tenant=name)


@pytest.fixture(scope="module")
def sandbox(site):
    """One sandbox for a module's tests, each of which keeps to its own files."""
    made = e2b.Sandbox.create(timeout=3600, **options(site.gateway, site.gateway.key()))
    yield made
    made.kill()
