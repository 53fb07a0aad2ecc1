import pytest

from tests.servers.previews.support import PORT, Visitor, serve_in
from tests.support.gateway import Gateway
from tests.workers.sessions.support import RISKS, rigged


@pytest.fixture(scope="package")
def site(base_image, tmp_path_factory):
    """A worker and two gateways. Addresses name the port of `serving`, and `making` makes them."""
    with rigged(RISKS[-1], tmp_path_factory.mktemp("previews")) as rig:
        rig.worker(slots=2)
        env = {"GOLDCAGE_LOG_LEVEL": "debug", "GOLDCAGE_POLICY": rig.folder / "producers.toml"}
        with Gateway(rig.fleet, env, preview_domain="localhost") as rig.serving:
            rig.domain = f"localhost:{rig.serving.port}"
            with Gateway(rig.fleet, env, preview_domain=rig.domain) as rig.making:
                yield rig


@pytest.fixture(scope="package")
def session(site):
    with site.session() as opened:
        yield serve_in(opened)


@pytest.fixture
def visitor(site, session):
    with Visitor(site.serving, session.url(PORT)) as client:
        yield client
