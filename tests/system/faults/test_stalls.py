"""The store stops answering. A pipe in a stored file's place blocks as a hung mount does."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import pytest

from goldcage import Action
from goldcage_workers.attempts.context import BEFORE_BEGINNING
from goldcage_workers.process.drain import LAST_WORDS
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.system.faults.support import check, endings, outlast

LARGE = bytes(2 << 20)


@pytest.fixture
def store(tmp_path, monkeypatch):
    (folder := tmp_path / "store").mkdir()
    monkeypatch.setenv("GOLDCAGE_STORE", str(folder))
    return folder


@contextmanager
def away(store):
    hidden = store.rename(store.with_name("away"))
    try:
        yield
    finally:
        hidden.rename(store)


def until_they_wait(worker, *jobs):
    for job in jobs:
        worker.wait_for("waiting for the store", job_id=job.id)


def blocked(cage, store):
    """A job whose input blocks, and the file that has become a pipe."""
    job = cage.submit(Action.shell("wc -c <in", files={"in": LARGE}, timeout=15))
    (path,) = [each for each in store.glob(f"**/{job.id}/**/*") if each.is_file()]
    path.unlink()
    os.mkfifo(path)
    return job, path


def test_a_job_that_waits_for_the_store_lends_its_slot_and_can_be_cancelled(
    store, fleet, cage, ledger
):
    port = free_port()
    jobs = [blocked(cage, store)[0] for _ in range(2)]
    worker = fleet.start_worker(slots=1, port=port)

    assert cage.run(Action.shell("true"), WAIT).status == "succeeded"

    assert [job.state() for job in jobs] == ["running"] * 2
    until_they_wait(worker, *jobs)
    status, text = check(port, "/readyz")
    assert (status, "waiting for the store" in text) == (503, True)
    until(lambda: "the store" in ledger.admin.workers()[0].problem, "its report")
    for job in jobs:
        job.cancel()
        assert endings(job.result(WAIT)) == ["cancelled"]
    assert check(port, "/readyz") == (200, "ok\n")


def test_past_the_deadline_the_job_is_given_back_with_no_try_spent(store, fleet, cage, ledger):
    job, path = blocked(cage, store)
    fleet.start_worker(env={"GOLDCAGE_MAX_TRIES": 1})
    until(lambda: job.state() == "running", "the job to be claimed")
    ledger.admin.pause("medium")

    until(lambda: job.state() != "running", "the deadline")

    assert str(store) not in ledger.results.standing(job.id).job.attempts[0].error
    path.unlink()
    path.write_bytes(LARGE)
    ledger.admin.pause("medium", False)
    result = job.result(WAIT)
    assert (endings(result), int(result.stdout)) == (["error", "succeeded"], len(LARGE))


def test_a_worker_that_redis_will_not_let_fetch_says_so(fleet, cage, ledger, redis_server):
    port = free_port()
    fleet.start_worker(port=port)

    redis_server.client.execute_command("ACL", "SETUSER", "default", "-blpop")
    cage.submit(Action.shell("true"))  # It ends the wait that was under way.

    until(lambda: "denied a command" in check(port, "/readyz")[1], "the worker to say so")
    until(lambda: "cannot fetch" in ledger.admin.workers()[0].problem, "its report")
    redis_server.client.execute_command("ACL", "SETUSER", "default", "+blpop")
    until(lambda: check(port, "/readyz")[0] == 200, "the worker to be ready")

    redis_server.client.config_set("maxmemory", 1)
    until(lambda: check(port, "/readyz")[0] == 503, "the worker to see that Redis is full")
    redis_server.client.config_set("maxmemory", 0)
    until(lambda: check(port, "/readyz")[0] == 200, "the worker to be ready")


def test_cancelling_a_step_that_waits_for_the_store_keeps_its_session(store, fleet, cage):
    worker = fleet.start_worker()
    with cage.session(wait=WAIT) as session, away(store):
        step = session.submit(Action.shell("head -c 3M /dev/zero | tee a >b", outputs=["a", "b"]))
        until_they_wait(worker, step)

        step.cancel()

        assert step.result(WAIT).status == "cancelled"
        assert [each.name for each in session.list()] == ["a", "b"]


def test_jobs_that_lent_their_slot_wait_their_turn_for_it(store, fleet, cage, ledger):
    """Run all at once, they would slow each other past their timeouts."""
    worker = fleet.start_worker(slots=1)
    ledger.admin.pause("medium")
    jobs = [cage.submit(Action.shell("sleep 0.5", files={"in": LARGE})) for _ in range(3)]

    with away(store):
        ledger.admin.pause("medium", False)
        until_they_wait(worker, *jobs)

    attempts = sorted((job.result(WAIT).attempts[-1] for job in jobs), key=lambda a: a.began_at)
    assert all(one.ended_at <= other.began_at for one, other in pairwise(attempts))


def test_a_write_that_has_begun_outlasts_the_store_and_keeps_its_session(
    store, fleet, cage, ledger
):
    fleet.start_worker()
    with cage.session(wait=WAIT) as session, ThreadPoolExecutor() as threads:
        ledger.admin.pause("medium")
        writing = threads.submit(session.write, "large", LARGE)
        until(lambda: ledger.sessions.get(session.id).unfinished, "the write to be accepted")

        with away(store):
            ledger.admin.pause("medium", False)
            outlast(BEFORE_BEGINNING + 3)

        writing.result(WAIT)
        assert session.read("large") == LARGE


def test_a_drain_holds_results_that_wait_for_the_store(store, fleet, cage):
    worker = fleet.start_worker(grace=0)
    session = cage.session(wait=WAIT)
    action = Action.shell(f"head -c {len(LARGE)} /dev/zero >out", outputs=["out"])

    with away(store):
        jobs = [cage.submit(action), session.submit(action)]
        until_they_wait(worker, *jobs)
        worker.signal(signal.SIGTERM)
        outlast(LAST_WORDS + 3)

    assert worker.process.wait(WAIT) == 0
    assert [job.result(0).files["out"] for job in jobs] == [LARGE] * 2
    fleet.start_worker()
    assert session.read("out") == LARGE


def test_a_worker_that_starts_without_its_store_says_so_and_can_be_stopped(store, fleet):
    with away(store):
        worker = fleet.start("worker", "--risk", "medium")
        assert str(store) in worker.wait_for("waiting for the store")["cause"]
        assert worker.stop() == 0
