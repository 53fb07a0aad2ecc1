"""Durable sessions, whose workers and sandboxes die."""

import signal

import pytest

from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.waiting import WAIT, until
from tests.workers.sessions.stored import WAIT_FOR_GO, with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, shell, started

POLICY = "[tenants.small]\nmax_stored_mb = 24\n"
COUNT = "n += 1; open('count', 'a').write('.'); n, len(open('count').read())"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    with with_a_store(RISKS[-1], tmp_path_factory.mktemp("durable"), POLICY) as rig:
        rig.worker()
        yield rig


def test_only_a_step_that_can_change_it_is_saved(stored):
    with stored.session(durable=True) as session:
        states = [session.info().saved]
        session.write("note", "text")
        states.append(session.info().saved)
        assert session.run(shell("exit 3"), WAIT).status == "failed"
        states.append(session.info().saved)
        assert (session.read("note"), len(session.list())) == (b"text", 1)
        assert session.info().saved == states[-1]
    assert all(states)
    assert len(set(states)) == 3


def test_when_its_sandbox_dies_it_goes_on_from_the_last_result(stored):
    with stored.session(durable=True) as session:
        ran(session, python("n = 0"))
        cat = session.start(shell("cat", timeout=FOREVER))
        cancelled = started(session, f"{COUNT}\nopen('seen', 'w')\n{WAIT_FOR_GO}")
        until(lambda: session.start(shell("ls seen")).result(WAIT).exit_code == 0, "its effects")
        cancelled.cancel()
        assert cancelled.result(WAIT).status == "cancelled"
        unsaved = session.start(shell("cat", timeout=FOREVER))

        Cgroup(stored.sandbox(session)).kill()
        until(lambda: session.info().recoveries, "a recovery")
        assert ran(session, python(COUNT)).value == "(2, 2)"
        assert unsaved.result(WAIT).status == "lost"
        cat.write(b"carried")
        cat.close_stdin()
        assert cat.result(WAIT).stdout == b"carried"


def test_a_step_that_cannot_be_saved_is_lost_and_undone(stored):
    terms = {**stored.terms, "durable": True, "wait": WAIT}
    with stored.client(tenant="small") as cage, cage.session(**terms) as session:
        ran(session, python("n = 0"))
        result = session.run(python(f"import os; x = os.urandom(32 << 20); {COUNT}"), WAIT)
        assert (result.status, result.value, len(result.attempts)) == ("lost", None, 1)
        assert "lets it store" in result.error
        assert "went back" in result.error
        assert ran(session, python(COUNT)).value == "(1, 1)"
        assert session.info().recoveries == 1


def test_a_frozen_workers_copy_stands_still_while_another_runs_the_step_again(tmp_path):
    with with_a_store(RISKS[-1], tmp_path) as rig:
        first = rig.worker(lease=4)
        session = rig.session(durable=True)
        ran(session, python("n = 0"))
        assert ran(session, python(COUNT)).value == "(1, 1)"
        step = started(session, f"{COUNT}\n{WAIT_FOR_GO}n, len(open('count').read())")
        old = Cgroup(rig.sandbox(session))

        first.signal(signal.SIGSTOP)
        second = rig.worker()
        until(lambda: session.info().worker == second.id, "another worker to hold it")
        spent = old.cpu_seconds()
        assert session.start(shell("touch go")).result(WAIT).status == "succeeded"
        assert step.result(WAIT).value == "(2, 2)"
        assert (old.cpu_seconds(), bool(old.pids())) == (spent, True)

        first.signal(signal.SIGCONT)
        assert first.wait_for("session left")["state"] == "recovered"
        assert ran(session, python(COUNT)).value == "(3, 3)"
        assert session.info().recoveries == 1


def test_a_result_waits_for_a_store_that_is_away(stored):
    store, away = stored.folder / "store", stored.folder / "away"
    with stored.session(durable=True) as session:
        store.rename(away)
        try:
            step = session.submit(python("n = 1; n"))
            until(lambda: "store" in stored.ledger.admin.workers()[0].problem, "it to wait")
            assert step.state() == "running"
        finally:
            away.rename(store)
        assert (step.result(WAIT).value, session.info().recoveries) == ("1", 0)
