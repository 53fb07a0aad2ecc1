"""The rule on who is run again, and the fence around each attempt."""

import pytest

from goldcage import Action
from goldcage_core.ledger.jobs.claims import Superseded
from tests.support.by_hand import LEASE


@pytest.fixture
def lapse(ledger, clock):
    """Lets every lease run out, and then every backoff."""

    def run():
        for _ in range(2):
            clock.advance(LEASE + 1)
            ledger.reaper.reap()

    return run


def endings(result):
    return [attempt.ending for attempt in result.attempts]


@pytest.mark.parametrize(
    ("options", "began", "state"),
    [
        ({}, True, "queued"),
        ({"profile": "online"}, False, "queued"),
        ({"profile": "online"}, True, "lost"),
        ({"profile": "online", "retries": 1}, True, "queued"),
        ({"profile": "online", "retries": 1, "retry_on": ["failed"]}, True, "lost"),
    ],
)
def test_a_dead_workers_job_is_repeated_only_if_that_is_safe(hand, lapse, options, began, state):
    job = hand.submit(Action.shell("true", **options))
    hand.begin() if began else hand.take()
    lapse()
    assert hand.state(job) == state


def test_the_workers_policy_can_mark_a_job_unsafe_to_repeat(hand, lapse):
    job = hand.submit(Action.shell("true"))
    hand.take().begin(repeatable=False)
    lapse()
    assert hand.state(job) == "lost"


@pytest.mark.parametrize(("began", "status"), [(True, "lost"), (False, "error")])
def test_the_cap_dead_letters_a_job_whatever_its_retries(hand, ledger, lapse, began, status):
    job = hand.submit(Action.shell("true", retries=50))
    for _ in range(3):
        hand.begin() if began else hand.take()
        lapse()
    assert hand.result(job).status == status
    assert [record.id for record in ledger.admin.jobs(dead=True)] == [job]


def test_retries_wait_longer_each_time_and_every_attempt_is_recorded(hand, ledger, clock):
    job, waits = hand.submit(Action.shell("false", retries=3)), []
    for _ in range(3):
        assert hand.finish(hand.begin(), "failed") == "queued"
        record = ledger.results.standing(job).job
        waits.append(record.ready - record.attempts[-1].ended)
        clock.advance(waits[-1] / 1000)
        ledger.reaper.reap()
    assert hand.finish(hand.begin(), "failed") == "failed"
    assert 500 <= waits[0] <= 1000 <= waits[1] <= 2000 <= waits[2] <= 4000
    assert endings(hand.result(job)) == ["failed"] * 4


def test_a_superseded_attempt_can_write_nothing(hand, lapse):
    job = hand.submit(Action.shell("true"))
    stale = hand.begin()
    stale.file(0, [b"stale"])
    lapse()
    fresh = hand.begin()
    assert stale.begin(repeatable=True) == "stale"
    assert hand.beat(stale, fresh) == {stale.token: "stale", fresh.token: "ok"}
    for write in (
        lambda: stale.log(b"x"),
        lambda: stale.file(0, [b"x"]),
        lambda: hand.finish(stale),
    ):
        with pytest.raises(Superseded):
            write()
    hand.finish(fresh, stdout=b"fresh")
    result = hand.result(job)
    assert (result.stdout, dict(result.files)) == (b"fresh", {})
    assert endings(result) == ["lost", "succeeded"]


def test_a_repeated_finish_changes_nothing(hand):
    job = hand.submit(Action.shell("true"))
    claim = hand.begin()
    assert hand.finish(claim, stdout=b"one") == hand.finish(claim, "failed", b"two") == "succeeded"
    assert hand.result(job).stdout == b"one"


def test_a_renewed_lease_is_not_reaped(hand, ledger, clock):
    job = hand.submit(Action.shell("true"))
    claim = hand.begin()
    for _ in range(3):
        clock.advance(LEASE / 2)
        hand.beat(claim)
        ledger.reaper.reap()
    assert hand.state(job) == "running"


def test_a_fetched_and_forgotten_message_is_sent_again_but_a_backlog_is_not(hand, ledger, clock):
    jobs = [hand.submit(Action.shell(f"{number}")) for number in range(5)]
    assert hand.fetch() == jobs[0]
    clock.advance(60)
    assert ledger.reaper.reap()["messages"] == 1
    clock.advance(60)
    assert ledger.reaper.reap()["messages"] == 0
    assert [hand.echo() for _ in jobs] == list("01234")
    assert hand.fetch() is None


def test_a_job_too_large_for_a_worker_steps_aside_and_keeps_its_turn(hand, ledger, clock):
    large = [hand.submit(Action.shell("large", memory_mb=4096)) for _ in range(4)]
    hand.submit(Action.shell("small"))
    for _ in large:
        assert hand.claim(hand.fetch(), room_mb=1024).memory_mb == 4096
    assert hand.echo() == "small"
    assert hand.echo(hand.claim(large[3])) == "large"  # With no message, by one that made room.
    clock.advance(1)
    ledger.reaper.reap()
    assert sorted(hand.take().job.id for _ in range(3)) == sorted(large[:3])
    assert len(hand.result(large[3]).attempts) == 1


def test_a_weaker_worker_cannot_claim_a_job(hand):
    assert hand.claim(hand.submit(Action.shell("true", risk="high"))) == "stale"


def test_a_cancelled_job_is_not_begun_or_repeated(hand, ledger, lapse):
    job = hand.submit(Action.shell("true", retries=5))
    claim = hand.take()
    assert ledger.admin.cancel(job) == "running"
    assert claim.begin(repeatable=True) == "cancelled"
    lapse()
    assert hand.state(job) == "cancelled"


@pytest.mark.parametrize("options", [{}, {"profile": "online", "retries": 6}])
def test_an_excused_attempt_spends_no_try(hand, lapse, ledger, options):
    job = hand.submit(Action.shell("true", **options))
    for _ in range(5):
        hand.finish(hand.begin(), "lost", excused=True, error="it was drained")
        assert "it was drained" in ledger.results.standing(job).job.postponed
        lapse()

    hand.begin()
    lapse()

    hand.finish(hand.begin())
    assert endings(hand.result(job)) == ["lost"] * 6 + ["succeeded"]


@pytest.mark.parametrize("retries", [0, 2])
def test_no_excuse_repeats_effects_more_often_than_the_caller_allows(hand, lapse, retries):
    job = hand.submit(Action.shell("true", profile="online", retries=retries))
    hand.finish(hand.take(), "error", began=False, excused=True)

    for _ in range(1 + retries):
        lapse()
        hand.finish(hand.begin(), "lost", excused=True)

    assert hand.state(job) == "lost"


def test_a_worker_that_is_killed_as_it_drains_spends_no_try(hand, lapse):
    job = hand.submit(Action.shell("true"))
    hand.info = hand.info.model_copy(update={"state": "draining"})
    for _ in range(5):
        hand.beat(hand.begin())
        lapse()
    assert hand.state(job) == "queued"


def test_excuses_run_out(hand, ledger, clock):
    job = hand.submit(Action.shell("true"))
    while hand.state(job) == "queued":
        hand.finish(hand.take(), "error", began=False, excused=True, error="no store")
        clock.advance(10)
        ledger.reaper.reap()

    result = hand.result(job)
    assert (result.status, result.error, len(result.attempts)) == ("error", "no store", 100 + 3)
