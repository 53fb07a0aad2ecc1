"""Whole workers: sandboxes do not outlive one that is killed or frozen."""

import signal

import pytest

from goldcage import Action, Client
from tests.support.processes import alive
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.runtimes.support import loop_devices
from tests.workers.support import Footprint

pytestmark = pytest.mark.needs_setup

BOTH = pytest.mark.parametrize("driver", ["bubblewrap", "gvisor-docker"])


@pytest.fixture
def lease():
    return WAIT


@pytest.fixture
def served(driver, lease, request, fleet, odd_home, monkeypatch):
    """A worker, and a function that makes shell actions for it, and a client."""
    policy = odd_home / "policy.toml"
    policy.write_text('[profiles.low]\nmin_risk = "low"\n')
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    risk = "low" if driver == "bubblewrap" else "medium"
    if risk == "medium":
        request.getfixturevalue("dockerd")
    env = {"GOLDCAGE_HOME": odd_home}
    worker = fleet.start_worker(risk, runtime=driver, warm=0, lease=lease, max_outage=1, env=env)
    with Client(fleet.url) as cage:
        yield worker, lambda script: Action.shell(script, risk=risk, profile="low"), cage


def occupy(served, odd_home):
    _, action, cage = served
    job = cage.submit(action("setsid sleep 9999 & echo; sleep 9999"))
    next(iter(job.logs(follow=True)))
    [enclosure] = odd_home.glob("run/*/*/" + "[0-9a-f]" * 12)
    return Footprint(enclosure)


@BOTH
def test_a_killed_worker_leaves_nothing(served, driver, odd_home, request):
    footprint = occupy(served, odd_home)
    assert loop_devices(odd_home)
    served[0].kill()
    until(lambda: not footprint.remains() and not loop_devices(odd_home), "the sandbox to go")
    if driver == "gvisor-docker":
        api = request.getfixturevalue("dockerd").api
        until(lambda: not api.containers(all=True) and not api.volumes()["Volumes"])


@BOTH
@pytest.mark.parametrize("lease", [3 * SLOWNESS])
def test_a_frozen_workers_sandbox_dies_once_its_lease_is_abandoned(served, odd_home):
    footprint = occupy(served, odd_home)
    served[0].signal(signal.SIGSTOP)
    until(lambda: not alive(footprint.processes), "the sandbox to die")


@pytest.mark.parametrize("driver", ["gvisor-docker"])
def test_a_batch_takes_turns_in_one_container_and_finds_it_clean(served):
    _, action, cage = served
    script = "find . ~ /tmp -mindepth 1; touch a ~/a /tmp/a; echo $$"
    first, second = cage.map([action(script)] * 2, WAIT, share_kernel=True, window=1)
    assert int(first.stdout) < int(second.stdout)
