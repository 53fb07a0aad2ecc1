"""Each way in which a session ends. It is always said, and nothing is left."""

import signal
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from goldcage import SessionEnded
from goldcage._backends import calls
from goldcage._backends.http import results
from goldcage._backends.redis import backend
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, rigged, shell, started

LEASE = 5 * SLOWNESS


def refusal(session):
    with pytest.raises(SessionEnded) as raised:
        session.run(python("1"), WAIT)
    assert raised.value.reason == session.state()
    return raised.value.reason, str(raised.value)


def test_closing_waits_for_no_step_and_is_audited(shared):
    session = shared.session()
    session.write("a", "private")
    ran(session, shell("setsid sleep 9999 &"))
    running, queued = started(session), session.submit(python("1"))
    assert shared.alive(session)
    session.close()
    session.close()
    shared.gone(session)
    for result in (running.result(WAIT), queued.result(WAIT)):
        assert (result.status, result.error) == ("cancelled", "its session was closed")
    assert refusal(session)[0] == "closed"
    with pytest.raises(SessionEnded):
        session.read("a")

    entries = shared.audit(session)
    assert [(each["event"], each.get("op")) for each in entries] == [
        *((event, op) for op in ("open", "write", None, None) for event in ("began", "ended")),
        ("session_ended", "open"),
    ]
    assert entries[-1]["session_state"] == "closed"
    assert {each["image_digest"] for each in entries} == {entries[0]["image_digest"]}
    assert "private" not in str(entries)


def test_an_idle_session_expires_but_not_while_a_step_runs(rig):
    rig.worker(lease=LEASE)
    idle = 3 * SLOWNESS
    session = rig.session(idle=idle)
    ran(session, shell(f"sleep 9999 & sleep {idle + 1}"))
    rig.gone(session)
    reason, message = refusal(session)
    assert (reason, "it was idle for" in message) == ("expired", True)
    assert rig.audit(session)[-1]["session_state"] == "expired"


def test_a_lifetime_ends_even_a_busy_session(rig):
    rig.worker(lease=LEASE)
    session = rig.session(idle=8 * SLOWNESS, lifetime=8 * SLOWNESS)
    result = started(session).result(WAIT)
    assert (result.status, result.stdout) == ("timed_out", b"began\n")
    assert "lifetime" in result.error
    rig.gone(session)
    assert refusal(session)[0] == "expired"


def test_a_sandbox_that_dies_is_never_replaced(shared):
    idle, busy = shared.session(), shared.session()
    ran(idle, python("x = 1"))
    running, queued = started(busy), busy.submit(python("1", retries=3))
    for session in (idle, busy):
        Cgroup(shared.sandbox(session)).kill()
        until(lambda session=session: session.state() == "lost", "the session to be lost")
        shared.gone(session)
        assert "sandbox" in refusal(session)[1]
        assert shared.audit(session)[-1]["session_state"] == "lost"
    assert (running.result(WAIT).status, len(running.result().attempts)) == ("lost", 1)
    assert "its session was lost" in queued.result(WAIT).error
    assert queued.result().attempts == []


def test_a_step_that_runs_out_of_memory_keeps_the_session(shared):
    with shared.session(memory_mb=128) as session:
        session.write("kept", "1")
        result = session.run(python("x = bytearray(b'x') * (1 << 30)\nwhile x: pass"), WAIT)
        assert result.status == "out_of_memory"
        assert (result.variables_lost, session.read("kept")) == (True, b"1")


def test_a_killed_worker_takes_its_sessions_with_it(rig):
    worker = rig.worker(lease=LEASE)
    idle, busy = rig.session(), rig.session()
    ran(idle, python("x = 1"))
    running = started(busy)
    assert rig.alive(idle)
    assert rig.alive(busy)
    worker.kill()
    # Sent before anyone knows, with another worker at hand that could run it.
    try:
        unaware = [idle.submit(python("x", retries=3))]
    except SessionEnded:
        unaware = []
    rig.worker()
    for job in (*unaware, running):
        assert "its session was lost" in job.result(WAIT).error
    assert (running.state(), len(running.result().attempts)) == ("lost", 1)
    for session in (idle, busy):
        rig.gone(session)
        assert refusal(session)[0] == "lost"


@pytest.mark.parametrize(
    ("transport", "waiter"), [("redis", "run"), ("redis", "result"), ("http", "run")]
)
def test_a_waiter_hears_of_a_lone_workers_death(tmp_path, monkeypatch, transport, waiter):
    """No reaper is left to wake it, and nobody else looks at the session."""
    for module in (calls, backend, results):
        monkeypatch.setattr(module, "LOOK_AGAIN", FOREVER)
    monkeypatch.setattr(calls.Deadline.sleep, "__defaults__", (FOREVER, 0))
    with ThreadPoolExecutor() as threads, rigged(RISKS[0], tmp_path, transport=transport) as rig:
        worker = rig.worker(lease=LEASE)
        session, action = rig.session(), shell("sleep 9999", timeout=FOREVER)
        wait = session.submit(action).result if waiter == "result" else partial(session.run, action)
        waiting = threads.submit(wait)
        until(lambda: rig.ledger.sessions.get(session.id).unfinished, "the step to be accepted")
        worker.kill()
        assert "its session was lost" in waiting.result(WAIT).error


def test_a_frozen_workers_idle_sandbox_dies_and_stays_dead(rig):
    worker = rig.worker(lease=LEASE, max_outage=1)
    session = rig.session()
    ran(session, shell("sleep 9999 &"))
    assert rig.alive(session)
    worker.signal(signal.SIGSTOP)
    until(lambda: not rig.alive(session), "the watchdog to kill the sandbox")
    until(lambda: session.state() == "lost", "the lease to lapse")
    worker.signal(signal.SIGCONT)
    rig.gone(session)
    assert "lease" in refusal(session)[1]
    with rig.session() as fresh:
        assert ran(fresh, python("1")).value == "1"


def test_a_draining_worker_serves_its_sessions_until_its_grace_ends(rig):
    worker = rig.worker(grace=FOREVER)
    early, late = rig.session(), rig.session()
    ran(late, python("x = 1"))
    worker.signal(signal.SIGTERM)
    assert worker.wait_for("draining")["sessions"] == 2
    early.close()
    rig.gone(early)
    assert ran(late, python("x")).value == "1"

    running = started(late)
    worker.signal(signal.SIGTERM)
    assert worker.process.wait(WAIT) == 0
    assert running.result(WAIT).status == "lost"
    assert "its worker was shut down" in refusal(late)[1]
    assert rig.audit(late)[-1]["reason"] == "its worker was shut down"
