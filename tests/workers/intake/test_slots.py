"""When a fetch waits for more slots to come free."""

import threading

import pytest

from goldcage_workers.intake.slots import Slots
from tests.support.waiting import WAIT


@pytest.fixture
def slots(monkeypatch):
    """Eight slots, all taken, whose jobs count as ending briskly however slow the test is."""
    made = Slots(8, lambda: True)
    monkeypatch.setattr("goldcage_workers.intake.slots.BRISK", WAIT)
    monkeypatch.setattr("goldcage_workers.intake.slots.ALL_WITHIN", WAIT)
    assert made.take() == 8
    return made


def waiting(slots):
    (thread := threading.Thread(target=slots.wait_for_most, args=[0])).start()
    return thread


def test_brisk_jobs_are_all_waited_for(slots):
    slots.release(7)
    fetch = waiting(slots)
    fetch.join(0.1)
    assert fetch.is_alive()
    slots.release()
    fetch.join(WAIT / 2)
    assert not fetch.is_alive()


def test_a_long_job_among_brisk_ones_is_not_waited_for_again(slots, monkeypatch):
    slots.release(7)
    waits = []
    monkeypatch.setattr(slots._most_free, "wait", waits.append)
    for _ in range(3):
        slots.wait_for_most(0)
    assert waits == [WAIT]


def test_slow_jobs_are_not_waited_for(slots, monkeypatch):
    monkeypatch.setattr("goldcage_workers.intake.slots.BRISK", 0)
    slots.release(7)
    fetch = waiting(slots)
    fetch.join(WAIT / 2)
    assert not fetch.is_alive()
