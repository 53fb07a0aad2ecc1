import pytest

from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from tests.support.cli import Cli


@pytest.fixture
def cli(tmp_path):
    return Cli(tmp_path)


@pytest.fixture
def home(cli):
    return cli.home


@pytest.fixture
def open_log(home):
    return lambda name="worker": AuditLog(Settings(home=home), name)
