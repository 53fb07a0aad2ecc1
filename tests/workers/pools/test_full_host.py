"""A real worker whose home is a small disk: what its jobs, sessions and health checks say."""

import pytest

from goldcage import Action, Client
from tests.support.redis_server import free_port
from tests.support.small_disk import small_disk
from tests.support.waiting import WAIT, until
from tests.system.faults.support import check

pytestmark = pytest.mark.needs_setup

# Nothing reaches it, so it gives the test time to fill the disk. It ends with 0 whatever happens.
BYSTANDER = "echo begun; sleep 6; head -c 2M /dev/urandom >out; sync out; true"


def shell(script, **options):
    return Action.shell(script, profile="it", **options)


@pytest.fixture(params=["low", "medium"])
def host(request, fleet, tmp_path, monkeypatch):
    policy = tmp_path / "policy.toml"
    policy.write_text(f'[profiles.it]\nmin_risk = "{request.param}"\n')
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    with small_disk(tmp_path) as disk, Client(fleet.url) as disk.cage:
        disk.port, env = free_port(), {"GOLDCAGE_HOME": disk.home}
        env["GOLDCAGE_AUDIT_SPOOL"] = tmp_path / "spool"
        disk.worker = fleet.start_worker(request.param, port=disk.port, warm=1, env=env)
        fleet.start_control()
        try:
            yield disk
        finally:
            disk.worker.stop()


@pytest.mark.slow  # It waits out the pauses between tries.
def test_an_action_that_outgrows_the_host_never_succeeds_and_is_not_run_for_ever(host):
    result = host.cage.run(shell("head -c 800M /dev/zero >big"), WAIT)
    assert result.status == "lost"
    assert "the worker's disk had no room" in result.error
    assert host.cage.run(shell("echo hello"), WAIT).stdout_text == "hello\n"


def test_a_bystander_runs_again_and_the_worker_says_that_its_disk_is_full(host, ledger):
    job = host.cage.submit(shell(BYSTANDER, outputs=["out"]))
    next(iter(job.logs(follow=True)))
    with host.full():
        until(lambda: host.worker.events("attempt ended"), "the job to be given back")
        until(lambda: "disk is full" in check(host.port, "/readyz")[1], "the worker to say so")
        assert check(host.port, "/healthz")[0] == 200
        until(lambda: "disk is full" in (ledger.admin.workers()[0].problem or ""), "its record")
    result = job.result(WAIT)
    assert (result.status, len(result.files["out"])) == ("succeeded", 2 << 20)
    assert "disk was full" in result.attempts[0].error
