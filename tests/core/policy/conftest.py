import pytest

from goldcage_core.policy import load_policy
from tests.support.cli import Cli


@pytest.fixture
def write(tmp_path):
    def file(content, name="policy.toml"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return file


@pytest.fixture
def load(write):
    return lambda content: load_policy(write(content))


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)
