"""What the ledger and the consumer assume of Dramatiq. Run this before changing its version."""

import threading

import dramatiq
import pytest
from dramatiq.brokers.redis import RedisBroker

from goldcage import Action
from goldcage_core.ledger.jobs.claims import ACTOR
from goldcage_workers.intake.consumer import Broker
from goldcage_workers.intake.slots import Slots
from goldcage_workers.intake.threads import Threads
from tests.support.waiting import WAIT, until


@pytest.fixture
def stock(redis_server):
    return RedisBroker(client=redis_server.client, namespace="goldcage:mq", middleware=[])


def test_stock_dramatiq_reads_the_ledgers_messages(stock, hand):
    job = hand.submit(Action.shell("true"))
    message = next(stock.consume("medium", timeout=0))
    assert (message.actor_name, message.args, message.queue_name) == (ACTOR, (job,), "medium")
    assert message.kwargs["trace"] == hand.ledger.results.standing(job).job.trace


def test_all_that_dramatiq_stores_of_a_worker_is_cleared(hand, ledger, redis_server):
    hand.submit(Action.shell("true"))
    job = hand.fetch()
    assert redis_server.client.keys("goldcage:mq:__acks__*")
    ledger.admin.cancel(job)
    ledger.claims.leave(hand.info)
    assert redis_server.client.keys("goldcage:mq*") == []


@pytest.fixture
def consuming(ledger, hand):
    """Dramatiq's threads on our consumer, with two slots for two queues. Jobs wait for `go`."""
    taken, go, slots = [], threading.Semaphore(0), Slots(2, lambda: True)
    broker = Broker(ledger, slots, "hand")

    @dramatiq.actor(broker=broker, actor_name=ACTOR, queue_name="medium")
    def take(job_id, queue):
        hand.claim(job_id)
        taken.append(job_id)
        go.acquire(timeout=WAIT)

    broker.declare_queue("high")
    threads = Threads(broker, 8, timeout_ms=50)
    threads.start()
    yield taken, go, slots
    go.release(100)
    threads.stop(timeout=2000)


def test_the_consumer_holds_only_what_it_can_run(consuming, hand, redis_server):
    taken, go, slots = consuming
    jobs = [hand.submit(Action.shell("true")) for _ in range(3)]
    until(lambda: len(taken) == 2)
    hand.submit(Action.shell("true", risk="high"))
    assert not slots.wait_for_free(0.3)
    lengths = [redis_server.client.llen(f"goldcage:mq:{name}") for name in ("medium", "high")]
    assert lengths == [1, 1]
    go.release(2)
    until(lambda: jobs[2] in taken)


def test_a_lent_slot_gets_a_thread_of_its_own(ledger, hand):
    slots, both = Slots(1, lambda: True), threading.Barrier(3, timeout=WAIT)
    broker = Broker(ledger, slots, "hand")

    def take(job_id, queue):
        hand.claim(job_id)
        with slots.lent():
            both.wait()

    broker.listen("medium", take)
    threads = Threads(broker, 1, timeout_ms=50)
    slots.add_thread = threads.add
    threads.start()
    try:
        for _ in range(2):
            hand.submit(Action.shell("true"))
        both.wait()
        until(lambda: slots.held == 0 == slots._lent, "both slots to be given back")
    finally:
        threads.stop(timeout=2000)


def consumer_of(ledger, slots):
    broker = Broker(ledger, slots, "hand")
    broker.declare_queue("medium")
    return broker.consume("medium")


def test_one_free_slot_holds_one_message(ledger, hand):
    jobs = [hand.submit(Action.shell("true")) for _ in range(2)]
    consumer = consumer_of(ledger, Slots(1, lambda: True))
    assert (next(consumer).args, hand.fetch()) == ((jobs[0], "medium"), jobs[1])


@pytest.mark.parametrize("body", [b"\xff", b"[]", b'{"args": [1]}'])
def test_a_damaged_message_costs_no_job_and_no_slot(ledger, hand, redis_server, body):
    jobs = [hand.submit(Action.shell("true")) for _ in range(2)]
    redis_server.client.hset("goldcage:mq:medium.msgs", jobs[1], body)
    slots = Slots(2, lambda: True)
    consumer = consumer_of(ledger, slots)
    assert (next(consumer).args, slots.held) == ((jobs[0], "medium"), 1)
    ledger.reaper.reap(claim_within=0)
    assert {hand.take().job.id for _ in jobs} == set(jobs)
