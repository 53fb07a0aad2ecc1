"""A job wakes one worker, and goes on to the next if that one cannot take it."""

import hashlib
import json
import threading
import time
from contextlib import ExitStack

import pytest

from goldcage import Action
from goldcage_core.ledger.jobs import reaper
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.redis import library
from goldcage_workers.intake import consumer
from goldcage_workers.intake.consumer import Broker
from goldcage_workers.intake.slots import Slots
from tests.support.by_hand import Hand
from tests.support.waiting import until


class Idle:
    """A worker's real consumer. The jobs that it claims keep their slots."""

    def __init__(self, ledger, name, slots, queues):
        self.hand, self.offered, self.claimed = Hand(ledger, name), [], []
        self.admitting, self.serving, self.limits = True, set(queues), {}
        self.slots = Slots(slots, lambda: self.admitting)
        self.broker = Broker(ledger, self.slots, name, lambda q: q in self.serving, self._admit)
        for queue in queues:
            self.broker.declare_queue(queue)
        self.hand.beat()
        self._consumer, self._stop = self.broker.consume(queues[0]), threading.Event()
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def says(self, **facts):
        self.hand.info = self.hand.info.model_copy(update=facts)
        self.hand.beat()

    def close(self):
        self._stop.set()
        self._consumer.close()
        self._thread.join()

    def _run(self):
        while not self._stop.is_set():
            next(self._consumer)

    def _admit(self, queue, job_ids):
        self.offered += job_ids
        hand = Hand(self.hand.ledger, self.hand.info.id, queue)
        claimed = [each for each in job_ids if isinstance(hand.claim(each, **self.limits), Claim)]
        self.claimed += claimed
        return claimed


@pytest.fixture
def waiting(redis_server):
    def wait_for(count):
        until(lambda: redis_server.client.info("clients")["blocked_clients"] == count, "the waits")

    return wait_for


@pytest.fixture
def start(ledger, redis_server, waiting, monkeypatch):
    """Starts workers, which begin to wait in their order."""
    monkeypatch.setattr(consumer, "PAUSE", 0.02)
    with ExitStack() as stack:
        names = (f"worker-{number}" for number in range(100))

        def some(count, slots=1, queues=("medium",), *, idle=True):
            workers = []
            for _ in range(count):
                before = redis_server.client.info("clients")["blocked_clients"]
                workers.append(Idle(ledger, next(names), slots, queues))
                stack.callback(workers[-1].close)
                if idle:
                    waiting(before + 1)
            return workers

        yield some


def submit(hand, **options):
    return hand.submit(Action.shell("true", **options))


def test_a_job_wakes_one_worker_and_the_others_send_nothing(start, hand, waiting, redis_server):
    first, *others = start(8, slots=2, queues=("medium", "high"))
    redis_server.client.config_resetstat()

    job = submit(hand)

    until(lambda: first.claimed == [job])
    waiting(8)
    assert [each.offered for each in others] == [[]] * 7
    assert redis_server.client.info("commandstats")["cmdstat_blpop"]["calls"] == 1


def test_a_burst_spreads_over_the_idle_workers(start, hand, ledger):
    workers = start(6, slots=4)
    with ExitStack() as stack:  # So that all six fall due in one script.
        ledger.admin.pause("medium", True)
        stack.callback(ledger.admin.pause, "medium", False)
        jobs = [submit(hand) for _ in workers]
    ledger.reaper.reap()

    until(lambda: sum(len(each.claimed) for each in workers) == len(jobs))
    assert sum(bool(each.claimed) for each in workers) >= 3


@pytest.mark.parametrize("change", ["drains", "fills up", "makes room", "stops serving"])
def test_a_worker_that_cannot_take_the_job_passes_it_on_with_no_reaper(start, hand, change):
    first, second = start(2)
    if change == "drains":
        first.admitting = False
    elif change == "fills up":
        first.slots.take()
    elif change == "makes room":
        first.broker.instead = lambda _: []
    else:
        first.serving.clear()

    job = submit(hand)

    until(lambda: second.claimed == [job])
    assert first.offered == []


def test_a_job_that_finds_no_room_goes_on_to_the_next_worker_with_no_reaper(start, hand):
    *full, last = start(4)
    for worker in full:
        worker.limits = {"room_mb": 1}
    job = submit(hand)
    until(lambda: last.claimed == [job])


def test_a_job_that_fits_nowhere_is_shown_to_a_few_workers_only(start, hand, waiting):
    workers = start(12)
    for worker in workers:
        worker.limits = {"room_mb": 1}
    job = submit(hand)
    until(lambda: workers[8].offered == [job])
    waiting(12)
    assert sum(len(each.offered) for each in workers) == 9


def test_a_job_that_is_too_large_goes_straight_to_a_larger_worker(start, hand):
    *small, busy, large = start(6)
    for worker in (*small, busy, large):
        worker.limits = {"most_memory_mb": 1024 if worker in small else 8192 + (worker is large)}
        worker.says(**worker.limits)
    busy.close()

    job = submit(hand, memory_mb=4096)

    until(lambda: large.claimed == [job])
    assert [each.offered for each in small] == [[job], [], [], []]


@pytest.mark.parametrize("holder_waits", [True, False])
def test_a_job_goes_to_the_holder_of_its_snapshot_if_that_is_waiting(
    start, ledger, hand, monkeypatch, holder_waits
):
    real = library.script

    def patient(name):  # However slow this host is.
        text = real(name)[1].replace("PASS_WITHIN = 100", "PASS_WITHIN = 1e6")
        return hashlib.sha1(text.encode()).hexdigest(), text

    monkeypatch.setattr(library, "script", patient)
    ledger.admin.pause("medium", True)
    job = submit(hand)
    name = ledger.connection.key("job", job)
    record = json.loads(ledger.connection.redis.get(name))
    ledger.connection.redis.set(name, json.dumps(record | {"snapshot": "a" * 24}))
    first, second, third, holder = start(4)
    holder.says(snapshots=["a" * 24])
    if not holder_waits:
        holder.close()

    ledger.admin.pause("medium", False)

    until(lambda: (holder if holder_waits else second).claimed == [job])
    assert (first.offered, third.offered) == ([job], [])


@pytest.mark.parametrize(("struck_off", "count"), [(False, 1), (True, 1), (False, 3)])
def test_the_waits_of_a_vanished_host_delay_jobs_by_one_round_of_the_reaper(
    start, hand, ledger, clock, waiting, redis_server, struck_off, count
):
    frozen = [ledger.messages.wait("hand") for _ in range(12)]
    for number, wait in enumerate(frozen):
        if not struck_off:  # A wait outlasts its worker's lease.
            Hand(ledger, f"frozen-{number}").beat()
        wait.begin(["medium"])
    waiting(12)
    live = start(3)
    jobs = [submit(hand) for _ in range(count)]
    clock.advance(reaper.ANSWER_WITHIN)

    assert ledger.reaper.reap()["messages"] == count

    until(lambda: sorted(job for each in live for job in each.claimed) == sorted(jobs))
    assert redis_server.client.llen(ledger.connection.key("mq", "medium")) == 0
    for wait in frozen:
        wait.end()


def test_no_copy_of_a_message_outlasts_its_claim(hand, ledger, clock):
    for number in range(4):
        Hand(ledger, f"busy-{number}").beat()
    job = submit(hand)
    assert hand.wait(1) == job
    clock.advance(reaper.ANSWER_WITHIN)
    ledger.reaper.reap()

    assert hand.take().job.id == job
    assert hand.wait(0.01) is None


def test_a_message_from_a_backlog_has_longer_to_be_claimed(hand, ledger, clock):
    job = submit(hand)
    clock.advance(1)
    ledger.reaper.reap()
    assert hand.fetch() == job
    clock.advance(1)
    assert not ledger.reaper.reap()["messages"]
    clock.advance(reaper.CLAIM_WITHIN)
    assert ledger.reaper.reap()["messages"] == 1


def test_a_message_is_not_given_back_once_its_job_is_cancelled(hand, ledger):
    job, wait = submit(hand), ledger.messages.wait("hand")
    wait.begin(["medium"])
    taken = wait.take(5)
    wait.end()
    ledger.admin.cancel(job)
    ledger.messages.give_back(taken)
    assert (taken.job_id, hand.wait(0.01)) == (job, None)


def test_one_queues_backlog_does_not_starve_another(start, hand, monkeypatch):
    monkeypatch.setattr(consumer, "TURN", 0)
    jobs = {submit(hand, risk=risk): risk for risk in ("medium", "high") for _ in range(4)}
    (worker,) = start(1, queues=("medium", "high"), idle=False)
    for count in range(1, 5):
        until(lambda count=count: len(worker.claimed) == count == worker.slots.held + count - 1)
        worker.slots.release()
    assert [jobs[each] for each in worker.claimed[:4]] == ["high", "medium"] * 2


def test_a_waiting_worker_takes_up_a_queue_that_it_has_come_to_serve(start, hand):
    (worker,) = start(1)
    job = submit(hand, risk="high")
    worker.serving.add("high")
    worker.broker.declare_queue("high")
    until(lambda: worker.claimed == [job])


def test_a_wait_that_is_doubted_ends_and_one_on_another_queue_does_not(ledger):
    deaf, sound = ledger.messages.wait("hand"), ledger.messages.wait("hand")
    deaf.begin(["medium"])
    sound.begin(["high"])
    ledger.messages.doubt(["medium"], time.monotonic() + 1)
    assert (deaf.take(0), sound.take(0)) == (None, None)
    assert (deaf.queues, sound.queues) == ((), ["high"])
    sound.end()


def test_a_link_that_was_closed_between_two_waits_is_no_fault(ledger, hand, redis_server):
    wait, jobs = ledger.messages.wait("hand"), [submit(hand), submit(hand)]
    for job in jobs:
        wait.begin(["medium"])
        assert wait.take(5).job_id == job
        redis_server.client.client_kill_filter(_type="normal", skipme=True)
    wait.end()
