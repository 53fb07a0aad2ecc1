"""One suite for every runtime, through the public client, a real Redis and a real worker.

GOLDCAGE_TEST_RUNTIMES chooses drivers by name, or else GOLDCAGE_TEST_RISKS by risk. High risk
needs KVM, so it is left to the lab. GOLDCAGE_TEST_SLOWNESS stretches every allowance.
"""

import os
from contextlib import ExitStack, closing

import pytest

from goldcage import Client
from goldcage_core.config.settings import Settings
from goldcage_workers.runtimes import registry
from tests.support.fleet import Fleet
from tests.support.redis_server import RedisServer
from tests.workers.runtimes.conformance.features import DRIVERS, MODES, applies
from tests.workers.runtimes.conformance.support import POLICY, Runner
from tests.workers.stepping import Stepping


def _named(variable, known, default=""):
    names = (os.environ.get(variable) or default).replace(",", " ").split()
    if unknown := set(names) - set(known):
        raise pytest.UsageError(f"{variable}: {min(unknown)!r} is not one of {', '.join(known)}")
    return names


RISKS = _named("GOLDCAGE_TEST_RISKS", ["low", "medium", "high"], "low medium")
CHOSEN = _named("GOLDCAGE_TEST_RUNTIMES", DRIVERS) or [
    driver for driver in DRIVERS if registry.DRIVERS[driver].risk in RISKS
]
SETUPS = [(driver, mode) for driver in CHOSEN for mode in MODES.get(driver, ["warm"])]
# A cold start gives the same sandbox as a warm one, and Docker takes a second for each. Beyond
# these files, which try every feature once, those set-ups are left to the full tier.
FOR_EVERY_SETUP = ("test_declared.py", "test_everywhere.py", "test_isolation.py")


def _setup_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("run")


def pytest_itemcollected(item):
    driver, mode = _setup_of(item) or (None, None)
    if (mode == "cold" or driver == "gvisor-docker") and item.path.name not in FOR_EVERY_SETUP:
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """Pairs each test with the runtimes that it speaks of."""

    def belongs(item):
        if (setup := _setup_of(item)) not in SETUPS:
            return True
        # A worker's mode means nothing to a test that starts its own sandboxes.
        once = "sandboxes" in item.fixturenames
        return applies(item.function, setup[0]) and (setup[1] == "warm" or not once)

    items[:] = filter(belongs, items)


@pytest.fixture(scope="package", params=SETUPS, ids="-".join)
def run(request, base_image, tmp_path_factory):
    driver, mode = request.param
    risk = registry.DRIVERS[driver].risk
    folder = tmp_path_factory.mktemp("conformance")
    policy = folder / "policy.toml"
    policy.write_text(POLICY)
    env = {"HOST_ONLY_VARIABLE": "planted", "GOLDCAGE_POLICY": policy}
    with ExitStack() as stack:
        if driver == "gvisor-docker":
            from tests.support.dockerd import Dockerd

            env |= stack.enter_context(Dockerd()).env
        redis = stack.enter_context(RedisServer(folder / "redis"))
        fleet = stack.enter_context(Fleet(redis.url, folder / "fleet"))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("GOLDCAGE_POLICY", str(policy))
            cage = stack.enter_context(Client(redis.url))
        warm = int(mode == "warm")
        worker = fleet.start_worker(risk, slots=1, warm=warm, runtime=driver, env=env)
        yield Runner(cage, worker, driver, risk, mode, env)


@pytest.fixture(scope="package")
def sandboxes(run):
    """A runtime in this process, for the tests of what a sandbox does for a session."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in run.env.items():
            patch.setenv(name, str(value))
        runtime = registry.runtime_named(run.driver, Settings.load())
        runtime.check()
    with closing(runtime):
        yield runtime


@pytest.fixture(scope="package")
def session(sandboxes):
    """Shared, so a test leaves it working and assumes nothing of what is in it."""
    with Stepping(sandboxes, env={"WHOLE": "session"}) as held:
        yield held
