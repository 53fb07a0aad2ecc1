import pytest

from tests.workers.sessions.support import RISKS, rigged

TOOLS = '[profiles.sorting]\nmin_risk = "low"\ntools = ["sort"]\n'


@pytest.fixture(scope="package", params=RISKS)
def shared(request, tmp_path_factory):
    """One worker with one slot, for the tests that do it no harm.

    The runtime and the transport do not bear on each other, so low risk is reached over HTTP.
    """
    transport = "http" if request.param == "low" else "redis"
    with rigged(request.param, tmp_path_factory.mktemp("sessions"), TOOLS, transport) as rig:
        rig.worker()
        yield rig


@pytest.fixture
def session(shared):
    with shared.session() as opened:
        yield opened


@pytest.fixture(params=RISKS[-1:])
def rig(request, tmp_path):
    """A fleet with no worker yet, at the highest of the risks."""
    with rigged(request.param, tmp_path) as own:
        yield own
