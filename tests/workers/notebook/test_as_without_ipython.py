"""All that the conformance suite asks of cells holds under IPython too."""

import pytest

from tests.workers.runtimes.conformance.test_session_python import *  # noqa: F403

pytestmark = pytest.mark.timeout(1500)


@pytest.fixture
def session(ipython):
    assert ipython.value("'get_ipython' in vars()") == "True"
    return ipython
