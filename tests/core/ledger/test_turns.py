"""Threads take turns at a ledger's few connections."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.patience import TICK, patience
from tests.support.waiting import WAIT


class Cancelled(Exception):
    pass


@pytest.fixture
def no_preemption():
    """A thread that is woken then runs only when the running one blocks."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(10 * TICK)
    yield
    sys.setswitchinterval(usual)


def test_one_who_wakes_late_for_a_turn_that_is_gone_can_still_leave(redis_server, no_preemption):
    waiting, leave = threading.Event(), threading.Event()

    def check():
        waiting.set()
        if leave.is_set():
            raise Cancelled

    def wait_for_a_turn():
        with suppress(Cancelled), patience(10 * WAIT, check):
            link.call(lambda _: None)

    def hold_until_it_waits(_):
        waiter = threads.submit(wait_for_a_turn)
        assert waiting.wait(WAIT)
        return waiter

    def hold_past_its_deadline(_):
        ends = time.monotonic() + 2 * TICK
        while time.monotonic() < ends:
            pass
        leave.set()
        return waiter.exception(WAIT)

    link = RedisConnection(redis_server.url, Settings.load(), connections=1)
    with closing(link), ThreadPoolExecutor() as threads:
        waiter = link.call(hold_until_it_waits)
        assert link.call(hold_past_its_deadline) is None
