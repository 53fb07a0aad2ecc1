import os

import pytest

from goldcage_workers.images.store import ImageStore
from tests.support.cli import Cli
from tests.support.dockerd import Dockerd
from tests.workers.images import built


@pytest.fixture
def store(tmp_path):
    return ImageStore(tmp_path / "home")


@pytest.fixture(scope="module")
def cli(base_image, tmp_path_factory):
    """The command line, with images of its own, and no Docker unless a test gives it one."""
    folder = tmp_path_factory.mktemp("images")
    cli = Cli(folder, DOCKER_HOST=f"unix://{folder}/no-docker")
    (cli.home / "images").unlink()
    built.adopt(cli.home, base_image)
    cli.store = ImageStore(cli.home)
    yield cli
    built.discard(cli.home / "images")


@pytest.fixture(scope="module")
def dockerd():
    with Dockerd() as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def policy(monkeypatch):
    """The example's. Ask for it before a client or a worker."""
    monkeypatch.setenv("GOLDCAGE_POLICY", str(built.EXAMPLES / "policy.toml"))
