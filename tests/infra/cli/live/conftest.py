import pytest

from tests.support.cli import Cli

POLICY = """
[profiles.jobs-only]
max_lifetime = 0
[profiles.brief]
max_lifetime = 300
max_timeout = 50
ports = false
[tenants.single]
max_sessions = 1
[tenants.default]
"""


@pytest.fixture(scope="package")
def cli(base_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    (folder / "policy.toml").write_text(POLICY)
    cli = Cli(folder, GOLDCAGE_POLICY=str(folder / "policy.toml"), GOLDCAGE_WORKER_GRACE="0")
    with cli.dev() as cli.dev_process:
        cli.through_gateway = {"GOLDCAGE_URL": cli.gateway, "GOLDCAGE_KEY": cli.operator_key}
        yield cli


@pytest.fixture(params=["redis", "gateway"])
def way(request, cli):
    return cli.through_gateway if request.param == "gateway" else {}


@pytest.fixture
def session(cli):
    with cli.client() as cage, cage.session() as session:
        yield session
