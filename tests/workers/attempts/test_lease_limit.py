"""The limit that a lease sets on its sandbox, while that is being saved."""

import math
import time

import pytest

from goldcage import Action
from goldcage_workers.attempts.lease import Lease


class Held:
    deadline = None

    def hold_until(self, deadline, suspend_at=math.inf):
        self.deadline = deadline


@pytest.fixture
def lease(hand):
    hand.submit(Action.shell("true"))
    return Lease(hand.take(), math.inf)


def test_a_steps_limit_stands_still_during_a_save(lease, monkeypatch):
    now = [time.monotonic()]
    monkeypatch.setattr("goldcage_workers.attempts.lease.time", _Clock(now))
    lease.guard(sandbox := Held())
    lease.limit(10)
    now[0] += 4
    with lease.untimed():
        now[0] += 100
        assert (sandbox.deadline, lease.overran) == (math.inf, False)
    assert sandbox.deadline == pytest.approx(now[0] + 6)


def test_a_step_that_ends_during_a_save_leaves_no_limit(lease):
    lease.guard(sandbox := Held())
    lease.limit(600)
    with lease.untimed():
        lease.limit(math.inf)
    assert sandbox.deadline == math.inf


class _Clock:
    def __init__(self, now):
        self.monotonic = lambda: now[0]
