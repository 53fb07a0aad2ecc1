"""Workers that are killed or frozen."""

import signal

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger.jobs import reaper
from goldcage_core.policy import Policy
from goldcage_workers.settings import WorkerSettings
from tests.support.processes import child
from tests.support.waiting import WAIT, until
from tests.system.faults.support import (
    FILE_PIECE,
    LEASE,
    LONG_LEASE,
    audited,
    call_of,
    endings,
    final_results,
    medium,
    outlast,
    through,
)
from tests.system.faults.witness import held, witnessed


def test_a_killed_workers_sandbox_goes_at_once_and_no_other_does(fleet, cage, witness):
    """The lease outlasts the test, so it is the death itself that ends the sandbox."""
    doomed = fleet.start_worker(slots=1, lease=LONG_LEASE)
    cage.submit(held("doomed"))
    orphan = witness.next_run("doomed")
    fleet.start_worker(slots=1, lease=LONG_LEASE)
    job = cage.submit(held("neighbour"))
    neighbour = witness.next_run("neighbour")
    assert orphan.alive

    doomed.kill()

    until(lambda: not any(orphan.sandbox in each for each in witness.remains()), "its removal")
    assert neighbour.alive
    witness.tell(neighbour)
    assert endings(job.result(WAIT)) == ["succeeded"]


def test_a_sandbox_dies_even_with_its_watchdog_and_the_next_worker_sweeps(fleet, cage, witness):
    worker = fleet.start_worker(lease=LONG_LEASE)
    cage.submit(held("orphan"))
    orphan = witness.next_run("orphan")
    watchdog = child(worker, "host.watchdog")

    worker.signal(signal.SIGSTOP)
    watchdog.kill()
    worker.kill()

    until(lambda: not orphan.alive, "the sandbox to die by itself")
    assert any(orphan.sandbox in each for each in witness.remains())
    fleet.start_worker()
    assert not any(orphan.sandbox in each for each in witness.remains())


def test_default_settings_recover_a_job_within_20_seconds(fleet, cage, witness, ledger):
    """There is no control here: workers heal the fleet by themselves."""
    doomed = fleet.start_worker()
    again, once = cage.submit(held("again")), cage.submit(held("once", repeatable=False))
    first, _ = witness.next_run("again"), witness.next_run("once")
    heir = fleet.start_worker()

    doomed.kill()
    lease_ends = ledger.connection.redis.zscore("goldcage:leases:medium", again.id)
    killed = ledger.results.standing(again.id).now

    second = witness.next_run("again", first)
    witness.tell(second)
    result, lost = again.result(WAIT), once.result(WAIT)
    assert endings(result) == ["lost", "succeeded"]
    assert [attempt.worker for attempt in result.attempts] == [doomed.id, heir.id]
    assert second.wrote(result)
    assert (lost.status, len(witness.runs("once"))) == ("lost", 1)

    # Each wait that the ledger imposed, on its own clock; the rest is the machine's speed.
    dead, retry = ledger.results.standing(again.id).job.attempts
    assert dead.ended >= lease_ends
    imposed = (lease_ends - killed + retry.ready - dead.ended) / 1000
    assert imposed <= WorkerSettings().lease
    assert WorkerSettings().lease + reaper.INTERVAL + reaper.CLAIM_WITHIN < 20


def test_the_only_workers_job_counts_as_backlog_until_another_starts(fleet, cage, witness, ledger):
    """Two controls see the one expired lease, and the job is queued again once."""
    controls = [fleet.start_control(), fleet.start_control()]
    worker = fleet.start_worker(lease=LEASE)
    job = cage.submit(held("job"))
    first = witness.next_run("job")

    worker.kill()

    until(lambda: job.state() == "queued", "the job to be taken back")
    assert (medium(ledger).queued, medium(ledger).running) == (1, 0)
    fleet.start_worker()
    witness.tell(witness.next_run("job", first))
    assert endings(job.result(WAIT)) == ["lost", "succeeded"]
    assert sum(line.get("leases", 0) for each in controls for line in each.events("recovered")) == 1
    assert final_results(ledger) == {"succeeded": 1}


def test_a_lost_attempts_file_is_not_in_the_result(fleet, cage, witness, proxy, redis_server):
    """The first attempt's file has reached Redis when its worker dies."""
    worker = fleet.start_worker(env=through(proxy), lease=LEASE)
    job = cage.submit(held("job", "if word == 'other': open('f', 'w').write('x')", outputs=["f"]))
    first = witness.next_run("job")
    upload = proxy.hold_reply(FILE_PIECE, b"ok")
    witness.tell(first, "other")
    upload.wait()
    assert redis_server.client.hlen(f"goldcage:job:{job.id}:out") == 1

    worker.kill()

    fleet.start_worker()
    second = witness.next_run("job", first)
    witness.tell(second)
    result = job.result(WAIT)
    assert endings(result) == ["lost", "succeeded"]
    assert (dict(result.files), list(result.file_errors)) == ({}, ["f"])
    assert result.stdout_text == f"{second.id}\n"
    assert redis_server.client.hkeys(f"goldcage:job:{job.id}:out") == [b"report"]


def test_a_frozen_workers_sandboxes_are_suspended_and_its_late_results_are_rejected(
    fleet, cage, witness, ledger
):
    frozen = fleet.start_worker(lease=LEASE)
    again, once = cage.submit(held("again")), cage.submit(held("once", repeatable=False))
    finishes, runs_on = witness.next_run("again"), witness.next_run("once")
    fleet.start_worker()

    frozen.signal(signal.SIGSTOP)
    witness.tell(finishes)  # So that the frozen worker has a success to report.

    until(lambda: once.state() == "lost", "its lease to run out")
    until(lambda: runs_on.suspended, "its sandbox to be suspended")
    second = witness.next_run("again", finishes)
    frozen.signal(signal.SIGCONT)
    until(lambda: len(frozen.events("attempt superseded; its result is dropped")) == 2)
    assert again.state() == "running"
    until(lambda: not runs_on.alive, "the suspended sandbox to be killed")
    witness.tell(second)
    assert second.wrote(again.result(WAIT))
    assert (once.result(WAIT).status, witness.runs("once")) == ("lost", [runs_on])
    assert final_results(ledger) == {"succeeded": 1, "lost": 1}
    until(lambda: "dropped" in [each["event"] for each in audited(fleet, again.id)])
    first = [each for each in audited(fleet, again.id) if each["attempt"] == 1]
    assert [(each["event"], each.get("status")) for each in first if "serial" not in each] == [
        ("began", None),
        ("ended", "succeeded"),
        ("dropped", "lost"),
    ]


def test_a_stalled_worker_does_not_call_a_punctual_action_late(fleet, cage, witness):
    """The action ends in time, and its worker hears of that only after the timeout."""
    timeout = 2 * LEASE
    worker = fleet.start_worker(lease=LONG_LEASE)
    job = cage.submit(witnessed("job", "told(); print('done')", timeout=timeout))
    run = witness.next_run("job")

    worker.signal(signal.SIGSTOP)
    witness.tell(run)
    outlast(timeout)
    worker.signal(signal.SIGCONT)

    assert job.result(WAIT).status == "succeeded"


@pytest.mark.parametrize(
    ("step", "reply", "status", "runs"),
    [("claim", b"claimed", "succeeded", 1), ("begin", b"ok", "lost", 0)],
)
def test_an_unrepeatable_job_is_tried_again_only_if_it_cannot_have_begun(
    fleet, cage, witness, proxy, redis_server, step, reply, status, runs
):
    worker = fleet.start_worker(env=through(proxy), lease=LEASE)
    trap = proxy.hold_reply(call_of(step, redis_server), reply)
    job = cage.submit(witnessed("job", repeatable=False))
    trap.wait()

    worker.kill()

    fleet.start_worker()
    assert job.result(WAIT).status == status
    assert len(witness.runs("job")) == runs


def test_a_job_that_always_takes_its_worker_down_is_dead_lettered(fleet, cage, witness, ledger):
    job, runs = cage.submit(held("poison")), []
    for _ in range(Settings().max_tries):
        worker = fleet.start_worker(lease=LEASE)
        runs.append(witness.next_run("poison", *runs))
        worker.kill()

    fleet.start_worker()

    result = job.result(WAIT)
    assert (result.status, endings(result)) == ("lost", ["lost"] * 3)
    assert [record.id for record in ledger.admin.jobs(dead=True)] == [job.id]
    assert cage.run(witnessed("next"), WAIT).status == "succeeded"
    assert len(witness.runs("poison")) == 3

    replay = ledger.retry(job.id, Policy(), replay=True)
    witness.tell(witness.next_run("poison", *runs))
    assert cage.job(replay).result(WAIT).status == "succeeded"
    assert (job.state(), list(ledger.admin.jobs(dead=True))) == ("lost", [])
