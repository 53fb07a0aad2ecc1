"""How sessions and jobs share a worker."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import WaitTimeout
from tests.support.waiting import WAIT, until
from tests.workers.sessions.support import FOREVER, python, ran, shell, started


def test_sessions_take_no_slot_and_wait_for_none(shared):
    """The worker has one slot."""
    with shared.session() as first, shared.session() as second:
        started(first)
        assert shared.cage.run(shell("true", **shared.terms), WAIT).status == "succeeded"

        backlog = [
            shared.cage.submit(shell("sleep 9999", timeout=FOREVER, **shared.terms))
            for _ in range(3)
        ]
        until(lambda: backlog[0].state() == "running", "a job to fill the slot")
        assert ran(second, python("1")).value == "1"
        assert [job.state() for job in backlog] == ["running", "queued", "queued"]
        for job in reversed(backlog):
            job.cancel()


def test_a_full_worker_leaves_sessions_for_another_and_still_runs_jobs(rig):
    full = rig.worker(sessions=1, slots=4)
    only = rig.session()
    with pytest.raises(WaitTimeout, match="no session was opened") as raised:
        rig.session(wait=1)
    assert rig.ledger.sessions.get(raised.value.job_id).state == "closed"

    with ThreadPoolExecutor() as threads:
        coming = [threads.submit(rig.session, wait=2 * WAIT) for _ in range(2)]
        until(lambda: len(rig.ledger.sessions.page(state="opening").items) == 2, "both to wait")
        assert rig.cage.run(shell("true", **rig.terms), WAIT).status == "succeeded"
        assert not any(each.done() for each in coming)

        # Both are fetched together, and only one fits.
        other = rig.worker(sessions=1, slots=4)
        until(lambda: any(each.done() for each in coming), "the new worker to take one")
        assert rig.cage.run(shell("true", **rig.terms), WAIT).status == "succeeded"
        assert len(rig.ledger.sessions.page(state="open").items) == 2
        only.close()
        holders = {rig.ledger.sessions.get(each.result().id).worker for each in coming}
    assert holders == {full.id, other.id}
