"""Freezes, restores and adoptions, against a stand-in agent that stalls, repeats or floods."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, repeat

import pytest

from goldcage_workers.agent_link import (
    collection,
    freezing,
    idler,
    link,
    saved_files,
    session_start,
    step_execution,
)
from goldcage_workers.agent_link.capped_stream import CappedStream
from goldcage_workers.agent_link.carrying import Carried
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.process import Process
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.support.waiting import WAIT, until
from tests.workers.agent_link.scripted import READY, Replying
from tests.workers.support import Recorder

FROZEN, EXIT = frame(p.FROZEN), frame(p.EXIT, bytes(3), 1)
USUAL = {p.SESSION: [READY], p.LOADED: [frame(p.READY, bytes(4), 1)], p.FREEZE: [FROZEN]}
MOST_QUEUED = 2 * link._MAX_QUEUED + 4 * link._SHARE


def flood(number, kind=p.STDOUT, payload=bytes(1 << 16)):
    return repeat(frame(kind, payload, number))


@pytest.fixture
def impatient(monkeypatch):
    """Gives a way to cut a deadline short, for the one answer that is never to come."""
    return lambda module, name: monkeypatch.setattr(module, name, 0.2)


@contextmanager
def session(replies, **options):
    with Replying(USUAL | replies) as box, ThreadPoolExecutor() as threads:
        stepper = box.stepper = Stepper(box, **options)

        def start(key="one", **options):
            task, process = Task(kind="command", key=key, **options), Process(None, lambda *_: None)
            running = threads.submit(stepper.run_beside, task, Recorder(), process)
            until(lambda: p.START in box.heard or running.done())
            return running, process

        box.start = start
        try:
            yield box
        finally:
            stepper.close()


def state(*commands):
    usual = {"attempt": 1, "kind": "command", "outputs": []}
    usual |= dict.fromkeys(("seconds_left", "cpu_left", "stopped"))
    listed = [usual | {"key": key, "number": number} for key, number in commands]
    return {"last_id": 9, "commands": listed, "variables_lost": None}


def running(*numbers):
    return frame(p.READY, b"".join(each.to_bytes(4, "big") for each in numbers))


@pytest.mark.parametrize(
    "answer", [[], flood(p.STEPS), flood(p.STEPS, p.QUIET, b"\0")], ids=["none", "data", "quiet"]
)
def test_an_agent_that_does_not_freeze_ends_its_session(impatient, answer):
    impatient(freezing, "LOAD_PATIENCE")
    with session({p.FREEZE: answer}) as box:
        with pytest.raises(Broken), box.stepper.frozen(leaving=True):
            pass
        assert box.killed
        assert box.stepper._link.queued < MOST_QUEUED


def test_an_agent_that_says_twice_that_it_is_frozen_ends_its_session(impatient):
    impatient(idler, "IDLE_SECONDS")
    with session({p.FREEZE: [FROZEN * 2]}) as box:
        with box.stepper.frozen():
            pass
        assert "broke the protocol" in until(lambda: box.stepper.ended)


@pytest.mark.parametrize("outputs", [[], ["out"]])
def test_a_command_that_ends_at_a_freeze_is_finished_and_not_carried(outputs):
    done = frame(p.DONE, b"", 1)
    at_first = iter([EXIT + done * (not outputs)])
    replies = {p.FREEZE: lambda: [next(at_first, b"") + FROZEN], p.COLLECT: [done]}
    with session(replies) as box:
        ending, _ = box.start(outputs=outputs)
        with box.stepper.frozen(leaving=True) as frozen:
            assert frozen.state["commands"] == []
            frozen.leave()
        outcome = ending.result(WAIT)
    assert (outcome.status, outcome.files_lost) == ("succeeded", False)


def test_an_agent_that_ends_a_command_at_a_freeze_and_stalls_ends_its_session(impatient):
    impatient(collection, "PATIENCE")
    with session({p.FREEZE: [EXIT + FROZEN]}) as box:
        ending, _ = box.start(outputs=["out"])
        with pytest.raises(Broken), box.stepper.frozen(leaving=True):
            pass
        assert ending.result(WAIT).files_lost


def test_a_signal_and_input_that_come_during_a_freeze_follow_the_thaw():
    with session({}) as box:
        _, process = box.start()
        with box.stepper.frozen():
            process.signal(15)
            process.write(b"in", 0)
        until(lambda: p.FEED in box.heard)
        assert box.heard[-4:] == [p.FREEZE, p.THAW, p.SIGNAL, p.FEED]


def test_a_session_that_leaves_is_not_reported_as_broken(monkeypatch):
    told = threading.Event()
    with session({}, on_end=told.set) as box:
        carried, _ = box.start()
        ending = box.stepper._ending
        intended = ending.intended
        # The command's own thread is given time to get there first.
        monkeypatch.setattr(ending, "intended", lambda why: told.wait(0.2) or intended(why))
        with box.stepper.frozen(leaving=True) as frozen:
            frozen.leave()
        with pytest.raises(Carried):
            carried.result(WAIT)
        assert (box.stepper.ended, told.is_set()) == ("it has left this worker", False)


@pytest.mark.parametrize(
    "answer",
    [[], flood(1), [frame(p.REFUSED, b"no")], [FROZEN]],
    ids=["none", "flood", "refusal", "frozen"],
)
def test_a_restored_agent_that_does_not_thaw_is_a_sandbox_that_did_not_start(impatient, answer):
    impatient(session_start, "LOAD_PATIENCE")
    with Replying({p.THAW: answer}) as box, pytest.raises(SandboxStartError):
        Stepper(box, restored=state(("one", 1)))


def test_an_agent_that_floods_for_a_step_that_awaits_adoption_ends_its_session(impatient):
    impatient(idler, "IDLE_SECONDS")
    answer = chain([running(0)], flood(0))
    with session({p.THAW: answer}, restored=state(("step", 0))) as box:
        assert "broke the protocol" in until(lambda: box.stepper.ended)
        assert box.stepper._link.queued < MOST_QUEUED


@pytest.mark.parametrize("number", [0, 1], ids=["step", "process"])
def test_a_dropped_command_that_does_not_stop_ends_its_session(impatient, number):
    impatient(step_execution, "STOP_SECONDS")
    with session({p.THAW: [running(number)]}, restored=state(("one", number))) as box:
        box.stepper.drop("one", kill=True)
        assert "did not stop" in until(lambda: box.stepper.ended)


def test_a_dropped_step_may_be_past_a_cap_that_only_its_job_knew():
    restored = state(("step", 0))
    restored["commands"][0]["streams"] = [CappedStream("stdout", 10, None).state()] * 2
    dropped = frame(p.DROPPED, bytes([p.STDOUT]) + (99).to_bytes(8, "big"))
    ending = [frame(p.STDOUT, bytes(20)), dropped, frame(p.EXIT, bytes(3)), frame(p.DONE)]
    with session({p.THAW: [running(0)], p.STOP: ending}, restored=restored) as box:
        box.stepper.drop("step", kill=True)
        until(lambda: not box.stepper.carried)
        with box.stepper.channel():
            assert box.stepper.ended is None


def test_commands_that_were_dropped_under_one_key_stay_apart():
    restored = state(("one", 1))
    for number in 2, 3:  # Its job runs again each time, and is dropped again.
        numbers = [each["number"] for each in restored["commands"]]
        with session({p.THAW: [running(*numbers)]}, restored=restored) as box:
            for key in sorted(box.stepper.carried):
                box.stepper.drop(key, kill=False)
            with box.stepper.frozen() as frozen:
                restored = frozen.state
        assert sorted(each["number"] for each in restored["commands"]) == [*range(1, number)]
        restored["commands"] += state(("one", number))["commands"]


@pytest.mark.parametrize(
    "answer",
    [[], flood(1, p.DATA, b"x"), flood(p.STEPS)],
    ids=["none", "trickle", "under another id"],
)
def test_an_export_that_never_ends_ends_its_session(impatient, tmp_path, answer):
    impatient(saved_files, "PATIENCE")
    with session({p.LAYERS: answer}) as box:
        with pytest.raises(Broken):
            saved_files.SavedFiles(box.stepper, Shape(image=None)).export(tmp_path)
        assert box.killed
        assert box.stepper._link.queued < MOST_QUEUED
