from contextlib import closing

import pytest

from goldcage_core.config.settings import Settings
from goldcage_workers.agent_link import idler
from goldcage_workers.runtimes import registry
from tests.workers.notebook import support
from tests.workers.stepping import Stepping


@pytest.fixture(scope="package")
def sandboxes(base_image):
    runtime = registry.runtime_named("gvisor", Settings.load())
    runtime.check()
    with closing(runtime), pytest.MonkeyPatch.context() as patch:
        patch.setattr(idler, "IDLE_SECONDS", 0.05)
        yield runtime


@pytest.fixture(scope="package")
def image(base_image):
    return support.image()


@pytest.fixture(scope="module")
def ipython(sandboxes, image):
    """Shared, so a test leaves it working and assumes nothing of what is in it."""
    with Stepping(sandboxes, {"image": image}, env={"WHOLE": "session"}) as session:
        yield session


@pytest.fixture(scope="module")
def plain(sandboxes):
    with Stepping(sandboxes) as session:
        yield session


@pytest.fixture(params=["plain", "ipython"])
def either(request, base_image):
    return request.getfixturevalue(request.param)
