"""How often a worker beats. Among many, one that has nothing to say leaves out every other."""

import time
from contextlib import ExitStack, closing

import pytest

from goldcage import Action
from goldcage_workers.attempts.lease import MANY, Leases
from tests.support.by_hand import LEASE, Hand
from tests.support.waiting import until

TIMES = 6


class Timer:
    """Stands for the event on which heartbeats wait. It runs out at once, and then closes them."""

    def __init__(self, leases):
        self._leases, self._left = leases, TIMES
        self.set = self.clear = lambda: None
        self.waits = set()

    def wait(self, seconds):
        self.waits.add(seconds)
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


@pytest.mark.parametrize(("lease", "seconds"), [(2, 0.5), (10, 2.5), (3600, 2.5)])
def test_a_long_lease_does_not_slow_the_heartbeats_that_hand_out_duties(
    ledger, hand, lease, seconds
):
    with closing(Leases(ledger, "hand", lease, lambda: hand.info)) as leases:
        timer = leases._due = Timer(leases)
        leases._run()
    assert timer.waits == {seconds}


def test_a_cancel_does_not_wait_for_the_next_heartbeat(ledger, hand, monkeypatch):
    monkeypatch.setattr("goldcage_workers.attempts.lease.AT_LEAST_EVERY", 3600)
    job, answers = hand.submit(Action.shell("true")), []
    with closing(Leases(ledger, "hand", 3600, lambda: hand.info)) as leases:
        leases.start()
        leases.on_answer = lambda _, answer: answers.append(answer)
        with leases.hold(hand.begin(), time.monotonic()) as lease:
            until(lambda: answers, "the heartbeat that follows its subscription")
            ledger.admin.cancel(job)
            until(lambda: lease.stopped == ("cancelled", None))
