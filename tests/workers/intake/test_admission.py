"""What a real worker takes, and what it leaves or refuses."""

import pytest

from goldcage import Action, Status, WaitTimeout
from goldcage_workers.intake.headroom import Host
from goldcage_workers.settings import WorkerSettings
from tests.support.waiting import WAIT


@pytest.mark.parametrize(
    ("host", "promised", "room"),
    [
        (Host(4096, 4000, 9999), 0, None),
        (Host(4096, 4000, 9999), 7000, 680),
        (Host(4096, 456, 9999), 512, 400),
        (Host(4096, 4000, 9999), 9000, 0),
        (Host(4096, 100, 9999), 0, 0),
        (Host(4096, 4000, 100), 0, 0),
    ],
)
def test_room_is_the_less_of_what_is_unpromised_and_what_is_free(host, promised, room):
    assert host.room_mb(WorkerSettings(overcommit=2, reserve_mb=256), promised) == room


@pytest.mark.needs_setup
def test_jobs_fetched_together_share_the_room(cage, fleet, tmp_path):
    most = Host.measure(tmp_path).total_mb * 2 // 3
    jobs = [cage.submit(Action.shell("sleep 1", memory_mb=most)) for _ in range(2)]
    fleet.start_worker(slots=4, overcommit=1)
    attempts = [attempt for job in jobs for attempt in job.result(WAIT).attempts]
    earlier, later = sorted(attempts, key=lambda each: each.claimed_at)
    assert earlier.ended_at <= later.claimed_at


@pytest.mark.needs_setup
def test_jobs_that_do_not_fit_together_take_turns_despite_free_slots(cage, fleet, tmp_path):
    fleet.start_worker(slots=4, overcommit=1)
    most = Host.measure(tmp_path).total_mb * 2 // 3
    first, second = cage.map([Action.shell("sleep 1", memory_mb=most)] * 2, WAIT)
    assert first.status == second.status == "succeeded"
    earlier, later = sorted([*first.attempts, *second.attempts], key=lambda each: each.claimed_at)
    assert earlier.ended_at <= later.claimed_at


@pytest.mark.needs_setup
def test_a_host_with_no_headroom_takes_nothing_and_says_why(cage, fleet, ledger):
    fleet.start_worker(reserve_mb=10**9)
    with pytest.raises(WaitTimeout):
        cage.run(Action.shell("true"), wait=1)
    assert "MiB of memory is free" in ledger.admin.workers()[0].problem
    assert [job.tries for job in ledger.admin.jobs(status=Status.QUEUED)] == [0]


@pytest.mark.needs_setup
def test_a_high_risk_job_waits_beside_a_medium_worker(cage, fleet):
    fleet.start_worker()
    high = cage.submit(Action.shell("true", risk="high"))
    assert cage.run(Action.shell("true"), WAIT).runtime == "gvisor"
    with pytest.raises(WaitTimeout, match="no worker serves high risk"):
        high.result(wait=0)


@pytest.mark.needs_setup
def test_an_action_is_repeated_as_its_retries_say(cage, fleet):
    fleet.start_worker()
    result = cage.run(Action.shell("echo once; exit 3", retries=1), WAIT)
    assert (result.status, result.exit_code, result.stdout) == ("failed", 3, b"once\n")
    assert [(each.ending, each.exit_code) for each in result.attempts] == [("failed", 3)] * 2


@pytest.mark.needs_setup
def test_cancel_stops_a_running_action_and_keeps_its_output(cage, fleet):
    fleet.start_worker(lease=3600)
    job = cage.submit(Action.shell("echo begun; sleep 600", timeout=600, retries=2))
    assert next(job.logs(follow=True)).data == b"begun\n"
    job.cancel()
    result = job.result(WAIT)
    assert (result.status, result.stdout, len(result.attempts)) == ("cancelled", b"begun\n", 1)


@pytest.mark.needs_setup
def test_jobs_that_do_not_fit_do_not_block_those_that_do(cage, fleet, tmp_path):
    fleet.start_worker(slots=4, overcommit=1)
    long = cage.submit(Action.shell("echo begun; sleep 600", timeout=600))
    next(long.logs(follow=True))
    huge = Action.shell("true", memory_mb=Host.measure(tmp_path).total_mb)
    waiting = [cage.submit(huge) for _ in range(8)]
    assert cage.run(Action.shell("true"), WAIT).status == "succeeded"
    assert {job.state() for job in waiting} == {"queued"}
    long.cancel()
    assert {job.result(WAIT).status for job in waiting} == {"succeeded"}


@pytest.mark.needs_setup
def test_a_large_job_is_not_starved_by_a_stream_of_small_ones(cage, fleet, tmp_path):
    # Of unequal lengths, so that the worker is never idle by chance.
    small = [cage.submit(Action.shell(f"sleep 0.{2 + n % 5}")) for n in range(200)]
    fleet.start_worker(slots=3, overcommit=1)
    small[0].result(WAIT)
    huge = Action.shell("true", memory_mb=Host.measure(tmp_path).total_mb)
    assert cage.run(huge, WAIT).status == "succeeded"
    assert small[100].state() == "queued"
