import pytest

from tests.support.cli import Cli


@pytest.fixture
def alone(tmp_path):
    """The command line, on a host with no fleet."""
    return Cli(tmp_path)


@pytest.fixture(scope="module")
def cli(base_image, tmp_path_factory):
    """The command line, beside a running `goldcage dev`."""
    cli = Cli(tmp_path_factory.mktemp("cli"), GOLDCAGE_MAX_TRIES="1", GOLDCAGE_WORKER_GRACE="0")
    with cli.dev() as cli.dev_process:
        yield cli
