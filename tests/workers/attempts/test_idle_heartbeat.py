"""Among many workers, one that has nothing to say leaves out every other heartbeat."""

import time
from contextlib import ExitStack

import pytest

from goldcage import Action
from goldcage_workers.attempts.lease import MANY, Leases
from tests.support.by_hand import LEASE, Hand

TIMES = 6


class Timer:
    """Stands for the event on which heartbeats wait. It runs out at once, and then closes them."""

    def __init__(self, leases):
        self._leases, self._left = leases, TIMES
        self.set = self.clear = lambda: None

    def wait(self, _seconds):
        self._leases._closed, self._left = not self._left, self._left - 1
        return False


@pytest.mark.parametrize(
    ("others", "busy", "beats"),
    [(MANY, False, TIMES // 2), (MANY, True, TIMES), (2, False, TIMES)],
)
def test_only_an_idle_worker_of_a_large_fleet_does(ledger, hand, others, busy, beats):
    for number in range(others):
        Hand(ledger, f"other-{number}").beat()
    ledger.connection.redis.zadd(ledger.connection.key("duty", "redis"), {"a": 1e15, "b": 1e15})
    leases, answers = Leases(ledger, "hand", LEASE, lambda: hand.info), []
    leases.beat()
    leases.on_answer, leases._due = lambda _, answer: answers.append(answer), Timer(leases)
    with ExitStack() as stack:
        stack.callback(leases.close)
        if busy:
            hand.submit(Action.shell("true"))
            stack.enter_context(leases.hold(hand.take(), time.monotonic()))
        leases._run()
    assert len(answers) == beats
