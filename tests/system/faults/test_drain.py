"""SIGTERM."""

import signal

from goldcage_core.config.settings import Settings
from tests.support.waiting import WAIT, until
from tests.system.faults.support import LEASE, LONG_LEASE, endings, medium, through
from tests.system.faults.witness import held, witnessed


def test_a_job_that_outlasts_its_lease_in_the_grace_runs_once(fleet, cage, witness, ledger):
    worker = fleet.start_worker(lease=2 * LEASE, grace=10 * WAIT)
    job = cage.submit(held("long", repeatable=False))
    run = witness.next_run("long")

    worker.signal(signal.SIGTERM)
    worker.wait_for("draining")
    late = cage.submit(witnessed("late"))

    past_its_lease = ledger.results.standing(job.id).now + 2 * LEASE * 1000 + 1000
    until(lambda: ledger.results.standing(job.id).now > past_its_lease, "a lease to pass")
    assert [each.state for each in ledger.admin.workers()] == ["draining"]
    witness.tell(run)
    assert worker.process.wait(WAIT) == 0
    assert (endings(job.result(WAIT)), witness.runs()) == (["succeeded"], [run])
    assert (late.state(), medium(ledger).queued, ledger.admin.workers()) == ("queued", 1, [])


def test_a_job_fetched_but_not_claimed_goes_to_another_worker(fleet, cage, witness, proxy):
    fetch = proxy.hold_reply(b"BLPOP", b"mq:medium")
    worker = fleet.start_worker(env=through(proxy), grace=WAIT)
    job = cage.submit(witnessed("job", repeatable=False))
    fetch.wait()

    worker.signal(signal.SIGTERM)
    worker.wait_for("draining")
    fetch.release()

    assert worker.process.wait(WAIT) == 0
    assert witness.runs() == []
    heir = fleet.start_worker()
    result = job.result(WAIT)
    assert [(each.worker, each.ending) for each in result.attempts] == [(heir.id, "succeeded")]
    assert len(witness.runs()) == 1


def test_past_the_grace_only_a_repeatable_job_is_run_again(fleet, cage, witness):
    """The lease outlasts the test, so it is the worker that hands the jobs back."""
    worker = fleet.start_worker(lease=LONG_LEASE, grace=0.2)
    again, once = cage.submit(held("again")), cage.submit(held("once", repeatable=False))
    first, only = witness.next_run("again"), witness.next_run("once")
    next(once.logs(follow=True))

    assert worker.stop() == 0

    assert witness.remains() == []
    lost = once.result(0)
    assert (lost.status, again.state()) == ("lost", "queued")
    assert "shut down" in lost.error
    assert only.wrote(lost)
    fleet.start_worker()
    witness.tell(witness.next_run("again", first))
    assert endings(again.result(WAIT)) == ["lost", "succeeded"]
    assert witness.runs("once") == [only]


def test_a_second_signal_ends_the_grace_and_retries_allow_a_repeat(fleet, cage, witness):
    worker = fleet.start_worker(lease=LONG_LEASE, grace=10 * WAIT)
    job = cage.submit(held("job", repeatable=False, retries=1))
    run = witness.next_run("job")
    worker.signal(signal.SIGTERM)
    worker.wait_for("draining")

    assert worker.stop() == 0

    assert (job.state(), run.alive) == ("queued", False)


def test_a_drain_ends_though_redis_is_out_of_reach(fleet, cage, witness, proxy):
    worker = fleet.start_worker(env=through(proxy), lease=LONG_LEASE)
    job = cage.submit(held("job"))
    witness.next_run("job")
    proxy.cut()

    assert worker.stop() == 0

    assert (job.state(), witness.remains()) == ("running", [])


def test_drains_spend_no_tries(fleet, cage, witness):
    jobs = [cage.submit(held("safe")), cage.submit(held("online", repeatable=False, retries=3))]
    runs = []
    for number in range(Settings().max_tries + 1):
        if number:
            assert fleet.processes[-1].stop() == 0
        fleet.start_worker(lease=LONG_LEASE)
        runs += [witness.next_run(name, *runs) for name in ("safe", "online")]

    for run in runs[-2:]:
        witness.tell(run)

    for job in jobs:
        assert endings(job.result(WAIT)) == ["lost"] * 3 + ["succeeded"]
