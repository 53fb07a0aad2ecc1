"""What one tenant may hold of a worker, and what becomes of a job that no worker could honour."""

from contextlib import ExitStack

import pytest

from goldcage import Action, Client, WaitTimeout
from goldcage_core.contract.status import Risk
from goldcage_core.ledger.jobs.aside import recall_fitting, why_aside
from goldcage_workers.attempts.lease import Leases
from goldcage_workers.intake import making_room, shares
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.headroom import Host
from goldcage_workers.intake.promises import Promises
from goldcage_workers.intake.slots import Slots
from goldcage_workers.settings import WorkerSettings
from tests.support.by_hand import Hand, Holder
from tests.support.waiting import WAIT, until

GIB, TIB = 1024, 1024 * 1024


class Taker:
    """A worker's admission on a host of 24 GB, with real Redis and nothing to run the jobs."""

    def __init__(self, ledger, stack, host=None, board=None, **settings):
        self.ledger, self.hand, self.stack = ledger, Holder(ledger), stack
        self.host, self.options = host or Host(24 * GIB, 23 * GIB, TIB), WorkerSettings(**settings)
        self.leases = Leases(ledger, "hand", 600, lambda: self.hand.info)
        self.slots, self.holds, self.rests = Slots(4, lambda: True), {}, []
        self.slots.rest = self.rests.append
        self.admission = Admission(
            ledger,
            self.leases,
            self.slots,
            worker_id="hand",
            room=lambda _, promised, jobs: self.host.room_mb(self.options, promised.jobs_mb, jobs),
            runtime_of=lambda _: "gvisor",
            session_room=lambda: self.options.sessions - len(self.leases.sessions()),
            capacity=lambda: self.host.capacity(self.options),
            promises=board and Promises(self.leases, board),
        )

    def take(self):
        """Admits all that is sent, in one batch, and gives the ids of those that it claimed."""
        claimed = []
        for token in self.admission.admit("medium", list(iter(self.hand.fetch, None))):
            lease, hold = self.admission.take(token)
            self.holds[lease.claim.job.id] = self.stack.enter_context(hold)
            claimed.append(lease.claim.job.id)
        return claimed

    def submit(self, tenant, memory_mb):
        return self.hand.submit(Action.shell("true", memory_mb=memory_mb), tenant)

    def job(self, tenant, memory_mb):
        """Gives the id if it is claimed at once."""
        job_id = self.submit(tenant, memory_mb)
        return job_id if job_id in self.take() else None

    def session(self, tenant, **options):
        session = self.hand.ask(tenant, **options)
        return session if session in self.take() else None

    def why(self, job_id):
        return why_aside(self.ledger.results.standing(job_id).job)

    def holds_nobody_back(self):
        return self.admission.instead("medium") is None and not self.rests


@pytest.fixture
def taker(ledger, monkeypatch):
    monkeypatch.setattr(making_room, "MAKE_ROOM", 10 * WAIT)
    monkeypatch.setattr(shares, "OVERDUE", 10 * WAIT)
    with ExitStack() as stack:
        yield lambda **settings: Taker(ledger, stack, **settings)


def backlog(ledger):
    (queue,) = (each for each in ledger.admin.overview().queues if each.risk == Risk.MEDIUM)
    return queue.queued, queue.oldest_wait


@pytest.mark.parametrize("busy", [False, True])
def test_a_ceiling_that_no_worker_could_honour_waits_untouched(taker, ledger, clock, busy):
    worker = taker()
    assert not busy or worker.job("b", 512)
    huge = worker.submit("a", TIB)
    assert not worker.take()
    assert "1,048,576 is more than any medium worker has" in worker.why(huge)
    assert worker.holds_nobody_back()
    assert backlog(ledger) == (0, 0)

    clock.advance(5)
    ledger.reaper.reap()
    recall_fitting(ledger.connection, ["medium"], TIB - 1)
    assert worker.hand.fetch() is None
    recall_fitting(ledger.connection, ["medium"], TIB)
    assert worker.hand.fetch() == huge


def test_a_job_that_was_too_large_is_not_recalled_once_cancelled(taker, ledger, cage):
    worker = taker()
    huge = worker.submit("default", TIB)
    worker.take()
    cage.job(huge).cancel()
    recall_fitting(ledger.connection, ["medium"], TIB)
    assert (worker.hand.fetch(), worker.hand.state(huge)) == (None, "cancelled")


@pytest.mark.parametrize("most", [TIB, None], ids=["larger", "of the last release"])
def test_a_job_that_another_worker_could_honour_is_backlog(taker, ledger, most):
    worker, other = taker(), Hand(ledger, "other")
    other.heartbeat.beat(other.info.model_copy(update={"most_memory_mb": most}), {}, lease=600)
    huge = worker.submit("a", TIB)
    assert not worker.take()
    assert "waiting for a medium worker that has" in worker.why(huge)
    assert worker.holds_nobody_back()
    assert backlog(ledger)[0] == 1


@pytest.mark.parametrize(("most", "alone"), [(1, 1), (2, 2), (3, 2), (16, 14), (18, 16)])
def test_a_tenant_alone_has_nearly_all_the_sessions(taker, most, alone):
    worker = taker(sessions=most)
    assert sum(bool(worker.session("a")) for _ in range(most)) == alone
    assert worker.holds_nobody_back()
    assert bool(worker.session("b")) == (most > 2)


def test_two_greedy_tenants_leave_a_session_for_a_third(taker):
    worker = taker(sessions=16)
    assert [sum(bool(worker.session(who)) for _ in range(16)) for who in "abc"] == [14, 1, 1]


def test_sessions_that_are_fetched_together_keep_to_the_share(taker):
    worker = taker(sessions=16)
    assert all(worker.session("a") for _ in range(13))
    asked = [worker.hand.ask("a") for _ in range(2)]
    assert worker.take() == asked[:1]
    assert "share of a medium worker's sessions" in worker.why(asked[1])


def test_large_sessions_leave_memory_for_anothers(taker):
    worker = taker()
    held = sum(bool(worker.session("a", memory_mb=4 * GIB)) for _ in range(12))
    assert held == 7
    assert worker.host.session_room(worker.options, held, held * 4 * GIB)


def test_a_tenants_idle_sessions_do_not_stop_its_usual_jobs(taker):
    worker = taker(host=Host(GIB, GIB, TIB))
    assert worker.session("a", memory_mb=GIB)
    assert worker.job("a", 512)


def test_a_tenant_over_its_share_of_memory_steps_aside_and_holds_nobody_back(taker):
    worker = taker()
    first, second = worker.job("a", 20 * GIB), worker.job("a", 20 * GIB)
    third = worker.submit("a", 7 * GIB)  # The worker has room for it, and then for nothing.
    assert first
    assert second
    assert not worker.take()
    assert "its tenant's share" in worker.why(third)
    assert worker.holds_nobody_back()
    assert worker.job("b", GIB)

    worker.holds[first].close()
    assert worker.take() == [third]  # With no reaper.


def test_jobs_that_are_fetched_together_keep_to_the_share(taker):
    worker = taker()
    asked = [worker.submit("a", 22 * GIB) for _ in range(2)]
    assert worker.take() == asked[:1]


def test_nobody_is_held_back_for_a_tenant_that_already_runs(taker):
    worker = taker(host=Host(24 * GIB, 4 * GIB, TIB))
    assert worker.job("a", 20 * GIB)
    assert not worker.job("a", 16 * GIB)
    assert worker.holds_nobody_back()


def test_a_tenants_small_jobs_wait_for_its_large_one_until_that_is_cancelled(taker, cage):
    worker = taker()
    assert worker.job("default", 20 * GIB)
    large = worker.submit("default", 24 * GIB)
    assert not worker.take()
    assert not worker.job("default", 16)
    assert worker.job("b", 16)
    cage.job(large).cancel()
    assert worker.job("default", 16)


def test_the_more_jobs_wait_for_a_share_the_less_often_each_is_looked_at(
    taker, ledger, clock, monkeypatch
):
    monkeypatch.setattr(shares, "LOOK_EVERY", 10 * WAIT)
    monkeypatch.setattr(shares, "LOOK_WITHIN", 100 * WAIT)
    worker = taker()
    assert [bool(worker.job("a", 24 * GIB)) for _ in range(4)] == [True, False, False, False]
    clock.advance(1)
    assert ledger.reaper.reap()["due"] == 1


@pytest.mark.needs_setup
def test_a_real_worker_leaves_a_tebibyte_and_runs_the_rest(cage, fleet, ledger, tmp_path):
    huge = cage.submit(Action.shell("sleep 600", memory_mb=TIB, timeout=600))
    fleet.start_worker(warm=0)
    until(lambda: ledger.results.standing(huge.id).job.aside, "the worker to look at it")
    assert cage.run(Action.shell("true", memory_mb=64), WAIT).status == "succeeded"
    assert ledger.admin.workers()[0].most_memory_mb == Host.measure(tmp_path).total_mb
    with pytest.raises(WaitTimeout, match="more than any medium worker has"):
        huge.result(wait=0)


@pytest.mark.needs_setup
def test_a_real_worker_recalls_what_was_too_large_for_the_others(cage, fleet, hand):
    job = cage.submit(Action.shell("true"))
    assert hand.claim(hand.fetch(), most_memory_mb=64) == "stale"
    fleet.start_worker(warm=0)
    assert job.result(WAIT).status == "succeeded"


@pytest.mark.needs_setup
def test_a_real_worker_keeps_a_session_for_another_tenant(fleet, ledger):
    fleet.start_worker(sessions=3, warm=0, lease=600)
    asker = Holder(ledger)
    asked = [asker.ask("a", idle=10 * WAIT) for _ in range(3)]

    def standing():
        jobs = [ledger.results.standing(each).job for each in asked]
        return sorted(job.aside or job.state for job in jobs)

    until(lambda: standing() == ["session_share", "succeeded", "succeeded"], "two to open")
    with Client(fleet.url, tenant="b") as other, other.session(wait=WAIT) as session:
        assert session.run(Action.shell("true"), WAIT).status == "succeeded"
