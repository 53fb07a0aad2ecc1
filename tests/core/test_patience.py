"""A request that fails or blocks has a deadline, yields to its check, and tells of its wait."""

import itertools
import math
import secrets
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from goldcage_core import errands
from goldcage_core.errors import Unavailable
from goldcage_core.patience import Source, check, patience
from tests.support.callers_clock import CallersClock
from tests.support.waiting import WAIT, until


class Cancelled(Exception):
    pass


def cancel(*_):
    raise Cancelled


@pytest.fixture
def source(monkeypatch):
    monkeypatch.setattr("goldcage_core.patience.TICK", 0.005)
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", WAIT)
    return Source("the store", secrets.token_hex(4), 0.05, lambda: Unavailable("it is silent"))


@pytest.fixture
def block():
    release = threading.Event()
    yield release.wait
    release.set()


@pytest.fixture(params=["away", "silent"])
def trouble(request, block, monkeypatch):
    """Work that fails or blocks. A thread that is slow to fail is never taken for a silent one."""
    tries = itertools.count()

    def away():
        if next(tries) == 1:
            monkeypatch.setattr("goldcage_core.patience.HELD_UP", 0)
        raise Unavailable("it is away")

    if request.param == "away":
        monkeypatch.setattr("goldcage_core.patience.HELD_UP", WAIT)
        return "away", away
    monkeypatch.setattr("goldcage_core.patience.HELD_UP", 0.02)
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 0.1)
    return "silent", block


def test_a_request_ends_when_patience_does(source, trouble):
    with pytest.raises(Unavailable, match=trouble[0]):
        source.request(trouble[1], "key")


def test_a_wait_is_told_of_on_the_callers_thread_and_ended_by_its_check(source, trouble):
    told = []

    @contextmanager
    def waiting(what, cause):
        told.append((what, cause, threading.current_thread()))
        try:
            yield
        finally:
            told.append("over")

    with patience(math.inf, lambda: told and cancel(), waiting), pytest.raises(Cancelled):
        source.request(trouble[1], "key")
    assert told == [("the store", f"it is {trouble[0]}", threading.current_thread()), "over"]


def test_a_wait_may_be_refused(source, trouble):
    with patience(math.inf, waiting=cancel), pytest.raises(Cancelled):
        source.request(trouble[1], "key")


def test_outer_checks_hold_unless_the_terms_are_fresh():
    with patience(1, cancel):
        with patience(2, lambda: None), pytest.raises(Cancelled):
            check()
        with patience(2, fresh=True):
            check()


def test_a_blocked_try_is_left_for_a_new_one(source, block, monkeypatch):
    monkeypatch.setattr("goldcage_core.patience.FRESH_TRY", 0.2)
    tries = iter([block])
    with patience(WAIT):
        assert source.request(lambda: next(tries, lambda: "answer")(), "key") == "answer"


def test_work_that_moves_is_not_cut(source, monkeypatch):
    monkeypatch.setattr("goldcage_core.patience.LEAST_SILENCE", 0.02)
    clock = CallersClock(monkeypatch)

    def slow():
        for _ in range(20):
            clock.advance(0.005)
            errands.progress()
        return "whole"

    with patience(0, clock.look):
        assert source.request(slow, "key") == "whole"


def test_the_callers_own_stalls_are_not_the_sources_silence(source, monkeypatch):
    clock = CallersClock(monkeypatch)

    def stalled():
        for _ in range(3):
            clock.advance(WAIT / 2)
        return "whole"

    with patience(0, clock.look):
        assert source.request(stalled, "key") == "whole"


def test_blocked_calls_are_bounded_and_one_bad_file_leaves_room_for_others(source, monkeypatch):
    monkeypatch.setattr(errands, "MOST_STUCK", errands.MOST_STUCK_ALIKE + 2)
    release, made = threading.Event(), []

    def ask(key):
        with patience(WAIT, cancel), pytest.raises(Cancelled):
            source.request(lambda: (made.append(key), release.wait()), key)

    for _ in range(20):
        ask("bad")
    assert source.request(lambda: "answer", "good") == "answer"
    for number in range(20):
        ask(str(number))
    release.set()
    with patience(WAIT):
        assert source.request(lambda: "answer", "bad") == "answer"
    until(lambda: len(made) >= errands.MOST_STUCK)
    assert sorted(made) == ["0", "1", *["bad"] * errands.MOST_STUCK_ALIKE]


def test_a_blocked_call_keeps_no_process_alive_and_a_fork_has_its_own_threads():
    code = """if 1:
        import os, threading
        from goldcage_core.errands import Errand
        Errand(threading.Event().wait, "here", "a").abandon()
        Errand(int, "here", "b").wait(60)
        if not os.fork():
            os._exit(not Errand(int, "here", "c").wait(60))
        assert os.wait()[1] == 0
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=WAIT)
