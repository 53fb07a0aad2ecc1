"""What an operator can see and steer."""

import pytest

from goldcage import Action, GoldcageError, JobNotFound, Risk, Status
from tests.support.by_hand import LEASE, POLICY


def medium(ledger):
    return ledger.admin.overview().queues[1]


def test_listing_combines_filters_across_pages(hand, ledger):
    jobs = [
        hand.submit(Action.shell("true", labels={"odd": str(number % 2)}), f"t{number % 5}")
        for number in range(450)
    ]
    ledger.admin.cancel(jobs[5])

    def listed(**filters):
        return [record.id for record in ledger.admin.jobs(**filters)]

    assert listed() == listed(labels=["odd"]) == jobs[::-1]
    assert listed(labels=["odd=1"], tenant="t0") == jobs[5::10][::-1]
    assert listed(labels=["odd=1"], status=Status.CANCELLED) == [jobs[5]]
    assert listed(risk=Risk.HIGH) == []


def test_a_dead_workers_job_is_backlog_before_any_reaper_runs(hand, ledger, clock):
    hand.submit(Action.shell("true"))
    hand.submit(Action.shell("true", delay=5000))
    hand.begin()
    assert (medium(ledger).queued, medium(ledger).delayed, medium(ledger).running) == (0, 1, 1)
    clock.advance(LEASE + 30)
    assert (medium(ledger).queued, medium(ledger).running) == (1, 0)
    assert medium(ledger).oldest_wait >= 30


def test_a_paused_queue_gives_out_nothing_and_keeps_its_order(hand, ledger):
    for number in range(3):
        hand.submit(Action.shell(str(number)))
    fetched = hand.fetch()
    ledger.admin.pause(Risk.MEDIUM)
    hand.submit(Action.shell("3"))
    assert (hand.claim(fetched), hand.fetch()) == ("stale", None)
    ledger.admin.pause(Risk.MEDIUM, False)
    assert [hand.echo() for _ in range(4)] == list("0123")


def test_a_replay_makes_one_linked_job_with_the_same_action(hand, ledger):
    action = Action.shell("x", profile="online", stdin=b"\xff", files={"big": bytes(3 << 20)})
    old = hand.submit(action.model_copy(update={"key": "k"}), "acme")
    hand.finish(hand.begin(), "lost")
    new = ledger.retry(old, POLICY, replay=True)
    assert ledger.retry(old, POLICY, replay=True) == new
    record = ledger.results.standing(new).job
    assert (record.parent, record.tenant, record.key) == (old, "acme", None)
    assert ledger.intake.action(new).to_json() == action.to_json() | {"risk": "medium", "delay": 0}
    assert (hand.state(old), ledger.admin.overview().dead_letters) == ("lost", 0)


def test_an_unfinished_job_is_neither_deleted_nor_retried(hand, ledger):
    job = hand.submit(Action.shell("true"))
    with pytest.raises(GoldcageError, match="cancel it first"):
        ledger.admin.delete(job)
    with pytest.raises(GoldcageError, match="is queued"):
        ledger.retry(job, POLICY)
    hand.echo()
    ledger.admin.delete(job)
    with pytest.raises(JobNotFound):
        hand.state(job)


def test_a_silent_worker_is_struck_off(hand, ledger, clock):
    hand.beat()
    assert [worker.id for worker in ledger.admin.workers()] == ["hand"]
    clock.advance(LEASE + 1)
    assert ledger.admin.workers() == []
