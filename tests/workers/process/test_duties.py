"""A worker does the fleet's duties only while its heartbeat says so."""

import threading
from contextlib import closing

import pytest

from goldcage import Action
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.ledger.jobs.heartbeat import Answer
from goldcage_workers.process.duties import Duties
from tests.support.waiting import until


def at_work():
    return [each for each in threading.enumerate() if each.name == "duties"]


@pytest.fixture
def duties(ledger, tmp_path):
    with (
        AuditLog(Settings.load(home=tmp_path), "hand") as audit,
        closing(Duties(ledger, audit, "hand", sweeps=True)) as duties,
    ):
        yield duties
    until(lambda: not at_work(), "the duties to end")


def test_it_reaps_during_its_turn_and_runs_nothing_after(duties, hand, clock):
    job = hand.submit(Action.shell("true", delay=100))
    clock.advance(100)
    duties.follow(hand.info, Answer({}, on_duty=True, new_to_ledger=False))
    assert hand.take().job.id == job

    duties.follow(hand.info, Answer({}, on_duty=False, new_to_ledger=False))
    until(lambda: not at_work(), "the duties to end")


def test_a_new_worker_calls_back_what_was_too_large_for_the_others(duties, hand):
    job = hand.submit(Action.shell("true", memory_mb=4096))
    assert hand.claim(hand.fetch(), most_memory_mb=1024) == "stale"
    larger = hand.info.model_copy(update={"most_memory_mb": 4096})

    duties.follow(larger, Answer({}, on_duty=False, new_to_ledger=True))

    assert hand.take().job.id == job
