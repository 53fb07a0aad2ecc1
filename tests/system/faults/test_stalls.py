"""The store stops answering. A pipe in a stored file's place blocks as a hung mount does."""

import os

import pytest

from goldcage import Action
from tests.support.redis_server import free_port
from tests.support.waiting import WAIT, until
from tests.system.faults.support import check, endings

LARGE = bytes(2 << 20)


@pytest.fixture
def store(tmp_path, monkeypatch):
    (folder := tmp_path / "store").mkdir()
    monkeypatch.setenv("GOLDCAGE_STORE", str(folder))
    return folder


def blocked(cage, store):
    """A job whose input blocks, and the file that has become a pipe."""
    job = cage.submit(Action.shell("wc -c <in", files={"in": LARGE}, timeout=3))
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
    assert {each["job_id"] for each in worker.events("waiting for the store")} == {
        job.id for job in jobs
    }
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

    ledger.admin.pause("medium", False)
    assert str(store) not in ledger.results.standing(job.id).job.attempts[0].error
    path.unlink()
    path.write_bytes(LARGE)
    result = job.result(WAIT)
    assert (endings(result), int(result.stdout)) == (["error", "succeeded"], len(LARGE))


def test_a_worker_that_redis_will_not_let_fetch_says_so(fleet, cage, ledger, redis_server):
    port = free_port()
    fleet.start_worker(port=port)

    redis_server.client.config_set("maxmemory", 1)

    until(lambda: "out of memory" in check(port, "/readyz")[1], "the worker to say so")
    until(lambda: "out of memory" in ledger.admin.workers()[0].problem, "its report")
    redis_server.client.config_set("maxmemory", 0)
    until(lambda: check(port, "/readyz")[0] == 200, "the worker to be ready")


def test_cancelling_a_step_that_waits_for_the_store_keeps_its_session(store, fleet, cage):
    worker = fleet.start_worker()
    with cage.session(wait=WAIT) as session:
        store.rename(store.with_name("away"))
        step = session.submit(Action.shell("head -c 3M /dev/zero | tee a >b", outputs=["a", "b"]))
        worker.wait_for("waiting for the store")

        step.cancel()

        assert step.result(WAIT).status == "cancelled"
        assert [each.name for each in session.list()] == ["a", "b"]
