"""Saves and resumes that meet a close, a cancel, their worker's death or an outage of Redis."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from subprocess import TimeoutExpired

import pytest

from goldcage import GoldcageError, SessionEnded
from goldcage_core.config.settings import Settings
from goldcage_workers.process.drain import GIVING_UP, LAST_WORDS
from tests.support.environment import CHOSEN_RUNSC
from tests.support.waiting import WAIT, until
from tests.workers.sessions.stored import WAIT_FOR_GO, drained, events, with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, shell, started

pytestmark = pytest.mark.skipif("medium" not in RISKS, reason="they hold up gVisor's commands")

HOLDING = """#!/bin/sh
for word; do
  case $word in checkpoint | restore)
    while [ -e "$0.hold" ]; do touch "$0.held"; sleep 0.02; done ;;
  esac
done
exec {} "$@"
"""


def worker_to_hold(rig, **settings):
    runsc = rig.folder / "runsc"
    if not runsc.exists():  # A memory image opens only on the runsc that made it.
        real = os.environ.get(CHOSEN_RUNSC) or Settings.load().home / "bin" / "runsc"
        runsc.write_text(HOLDING.format(real))
        runsc.chmod(0o755)
    return rig.worker({CHOSEN_RUNSC: runsc}, **settings)


@contextmanager
def held(rig, call):
    """Runs the block in the middle of the checkpoint or restore that `call` causes."""
    hold, mark = rig.folder / "runsc.hold", rig.folder / "runsc.held"
    mark.unlink(missing_ok=True)
    hold.touch()
    with ThreadPoolExecutor(1) as thread:
        try:
            future = thread.submit(call)
            until(mark.exists, "a checkpoint or a restore")
            yield future
        finally:
            hold.unlink()


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with with_a_store("medium", tmp_path_factory.mktemp("interrupted")) as rig:
        worker_to_hold(rig)
        yield rig


@pytest.mark.parametrize("call", ["pause", "snapshot"])
def test_a_save_that_a_close_cuts_short_says_so_and_keeps_nothing(stored, call):
    session = stored.session()
    with held(stored, getattr(session, call)) as future:
        session.close()
        until(lambda: not stored.alive(session), "its sandbox to be killed")
    with pytest.raises(SessionEnded, match="was closed"):
        future.result()
    assert (session.info().saved, stored.cage.snapshots()) == (None, [])


def test_a_close_ends_a_resume(stored):
    session = stored.session()
    process = session.start(shell("sleep 9999", timeout=FOREVER))
    session.pause()
    with held(stored, session.list) as future:
        session.close()
    with pytest.raises(SessionEnded, match="was closed"):
        future.result()
    assert process.result(WAIT).status == "cancelled"


def test_a_pause_that_is_cancelled_in_mid_save_loses_nothing(stored):
    with stored.session() as session:
        ran(session, python("x = 1"))
        with held(stored, session.pause) as future:
            stored.cage.job(events(stored, session, event="began")[-1]["job_id"]).cancel()
        assert isinstance(future.exception(), GoldcageError | None)
        assert ran(session, python("x")).value == "1"


def test_a_carried_step_begins_once_on_each_worker_and_can_be_cancelled_there(tmp_path):
    with with_a_store("medium", tmp_path) as rig:
        first = rig.worker(grace=FOREVER)
        session = rig.session()
        step = started(session, "import time; x = 1; time.sleep(9999)")
        drained(first)
        rig.worker()
        until(lambda: events(rig, session, job_id=step.id, carried=True), "its adoption")
        step.cancel()
        assert step.result(WAIT).status == "cancelled"
        assert ran(session, python("x")).value == "1"
        told = [each["event"] for each in events(rig, session, job_id=step.id)]
        assert sorted(told) == ["began", "began", "carried", "ended"]


@pytest.mark.skipif("low" not in RISKS, reason="only bubblewrap has no memory images")
def test_a_process_starts_while_a_drain_waits_for_the_step(tmp_path):
    with with_a_store("low", tmp_path) as rig:
        worker = rig.worker(grace=FOREVER)
        session, idle = rig.session(), rig.session()
        step = started(session, WAIT_FOR_GO)
        worker.signal(signal.SIGTERM)
        until(lambda: idle.info().paused, "the drain to be under way")
        session.start(shell("touch go; sleep 9999", timeout=FOREVER), wait=WAIT / 4)
        assert step.result(WAIT).status == "succeeded"
        assert worker.process.wait(WAIT) == 0


@pytest.mark.slow
@pytest.mark.parametrize("durable", [False, True])
def test_a_move_waits_past_the_grace_for_redis(tmp_path, durable):
    with with_a_store("medium", tmp_path) as rig:
        first = worker_to_hold(rig, grace=0, lease=6)
        session = rig.session(durable=durable)
        step = started(session, f"x = 1\n{WAIT_FOR_GO}x")
        with held(rig, lambda: first.signal(signal.SIGTERM)):
            rig.redis.kill()
        with pytest.raises(TimeoutExpired):
            first.process.wait(LAST_WORDS + 2 * GIVING_UP)
        rig.redis.start()
        assert first.process.wait(WAIT) == 0
        worker_to_hold(rig)
        session.start(shell("touch go"))
        assert step.result(WAIT).value == "1"
        assert (session.info().moves, session.info().recoveries) == (1, 0)


@pytest.mark.slow
def test_a_kill_in_mid_save_sends_back_only_a_durable_session(tmp_path):
    with with_a_store("medium", tmp_path) as rig:
        first = worker_to_hold(rig, lease=6, grace=FOREVER)
        plain, durable = rig.session(), rig.session(durable=True)
        plain.pause()  # It has a saved state, which its next step outdates.
        for session in (plain, durable):
            ran(session, python("n = 1"))
        with held(rig, lambda: durable.submit(python("n += 1; n"))) as submitted:
            first.signal(signal.SIGTERM)
            first.wait_for("draining")
            first.signal(signal.SIGKILL)
        worker_to_hold(rig)
        assert submitted.result().result(WAIT).value == "2"
        assert durable.info().recoveries == 1
        with pytest.raises(SessionEnded, match="was lost"):
            plain.list()


@pytest.mark.slow
def test_a_move_waits_past_the_grace_for_the_store(tmp_path):
    store, away = tmp_path / "store", tmp_path / "away"
    with with_a_store("medium", tmp_path) as rig:
        first = worker_to_hold(rig, grace=0)
        session = rig.session()
        ran(session, python("x = 1"))
        with held(rig, lambda: first.signal(signal.SIGTERM)):
            store.rename(away)
        first.wait_for("a session could not be saved")
        away.rename(store)
        assert first.process.wait(WAIT) == 0
        worker_to_hold(rig)
        assert ran(session, python("x")).value == "1"
