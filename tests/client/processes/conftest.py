"""One worker and two real gateways. GOLDCAGE_TEST_RISKS=high runs these on Firecracker."""

import pytest

from goldcage import Client
from tests.support.gateway import Gateway
from tests.workers.sessions.support import RISKS, rigged

POLICY = '[[rules]]\nname = "no-mining"\ntext = ["xmrig"]\ndeny = true\n'


@pytest.fixture(scope="package")
def site(base_image, tmp_path_factory):
    with rigged(RISKS[-1], tmp_path_factory.mktemp("processes"), POLICY) as rig:
        rig.worker()
        env = {"GOLDCAGE_POLICY": rig.folder / "producers.toml"}
        with Gateway(rig.fleet, env) as rig.first, Gateway(rig.fleet, env) as rig.second:
            rig.key = rig.first.key("default")
            yield rig


@pytest.fixture(scope="package")
def session_id(site):
    with site.session(memory_mb=512) as opened:
        yield opened.id


@pytest.fixture
def here(site, session_id):
    """The shared session, through the first gateway. A test's processes end with the test."""
    with Client(site.first.url, key=site.key) as cage:
        yield (session := cage.attach(session_id))
        for process in session.processes():
            process.cancel()
            process.result()


@pytest.fixture(params=["redis", "http"])
def way(request, site, monkeypatch):
    """A client's arguments for another way in: Redis, or the second gateway."""
    if request.param == "redis":
        monkeypatch.setenv("GOLDCAGE_POLICY", str(site.folder / "producers.toml"))
        return {"url": site.fleet.url}
    return {"url": site.second.url, "key": site.key}


@pytest.fixture
def there(here, way):
    with Client(**way) as cage:
        yield cage.attach(here.id)


@pytest.fixture
def far(here, site):
    """The shared session, through the second gateway."""
    with Client(site.second.url, key=site.key) as cage:
        yield cage.attach(here.id)
