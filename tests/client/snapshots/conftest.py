"""A worker, a store and a real gateway. GOLDCAGE_TEST_RISKS=high runs these on Firecracker."""

import os
from unittest.mock import patch

import pytest

from goldcage import Client
from tests.support.cli import Cli
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT
from tests.workers.sessions.support import FOREVER, RISKS, rigged

POLICY = """
[tenants.few]
max_sessions = 3
max_keep = 600
[tenants.cramped]
max_stored_mb = 1
[tenants.other]
[tenants.default]
"""


@pytest.fixture(scope="package")
def site(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("snapshots")
    (folder / "store").mkdir()
    env = {
        "GOLDCAGE_STORE": str(folder / "store"),
        "GOLDCAGE_POLICY": str(folder / "producers.toml"),
    }
    with patch.dict(os.environ, env), rigged(RISKS[-1], folder, POLICY) as rig:
        rig.env = env
        rig.worker(slots=2, grace=WAIT)
        with Gateway(rig.fleet, preview_domain="localhost") as rig.gateway:
            yield rig


@pytest.fixture(params=["redis", "http"])
def way(request, site):
    """Gives a client's arguments for a tenant."""
    if request.param == "redis":
        return lambda tenant="default": {"url": site.fleet.url, "tenant": tenant}
    return lambda tenant="default": {"url": site.gateway.url, "key": site.gateway.key(tenant)}


@pytest.fixture
def cage(way):
    with Client(**way()) as client:
        yield client


@pytest.fixture
def terms(site):
    return site.terms | {"memory_mb": 256, "idle": FOREVER, "wait": WAIT}


@pytest.fixture
def cli(site, tmp_path):
    return Cli(tmp_path, GOLDCAGE_REDIS_URL=site.fleet.url, **site.env)


@pytest.fixture(autouse=True)
def nothing_is_left_open(site):
    yield
    left = site.ledger.sessions.page(state="live").items
    for session in left:
        site.ledger.sessions.close(session.id)
    assert not left
