"""A heartbeat says only what has changed, and hands the fleet's duties to a few workers."""

import pytest

from goldcage import Action
from goldcage_core.ledger.jobs import heartbeat, messages
from goldcage_core.ledger.jobs.reaper import INTERVAL, Reaper
from tests.support.by_hand import LEASE, Hand

TURN = 1.5
pytestmark = pytest.mark.usefixtures("repeatable")


def beat(hand, **options):
    return hand.heartbeat.beat(hand.info, {}, lease=LEASE, **options)


def on_duty(hands):
    return [hand.info.id for hand in hands if beat(hand).on_duty]


@pytest.fixture
def hands(ledger):
    return [Hand(ledger, name) for name in "abcde"]


@pytest.fixture
def commands_of(redis_server):
    def count(work):
        redis_server.client.config_resetstat()
        work()
        stats = redis_server.client.info("commandstats")
        return {name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()}

    return count


def test_an_idle_heartbeat_is_as_cheap_among_many_and_says_nothing_again(hands, commands_of):
    on_duty(hands)
    among_few = commands_of(lambda: beat(hands[-1]))
    on_duty([Hand(hands[0].ledger, f"worker-{number}") for number in range(40)])
    among_many = commands_of(lambda: beat(hands[-1]))
    assert among_many == among_few
    assert not {"hget", "hset", "sadd"} & among_many.keys()


def test_a_change_is_said_at_once(hand, ledger):
    beat(hand)
    hand.info = hand.info.model_copy(update={"busy": 1, "queues": ["medium-own"]})
    beat(hand)
    assert ledger.admin.workers() == [hand.info]
    assert ledger.results.standing(hand.submit(Action.shell("true"))).pool == 0


def test_a_worker_that_was_forgotten_says_all_again(hand, ledger, clock):
    assert [beat(hand).new_to_ledger for _ in range(2)] == [True, False]
    clock.advance(LEASE + 1)
    assert ledger.reaper.reap()["workers"] == 1
    assert beat(hand).new_to_ledger
    assert ledger.admin.workers() == [hand.info]


def test_a_write_that_redis_lost_is_made_good(hand, ledger, monkeypatch):
    monkeypatch.setattr(heartbeat, "SAY_AGAIN", 0)
    beat(hand)
    stale = hand.info.model_copy(update={"busy": 1}).model_dump_json()
    ledger.connection.redis.hset(ledger.connection.key("worker-info"), hand.info.id, stale)
    beat(hand)
    assert ledger.admin.workers() == [hand.info]


def test_two_workers_are_on_duty_for_as_long_as_they_reap(hands, ledger, clock):
    assert on_duty(hands) == ["a", "b"]
    for _ in range(round(2 * TURN / INTERVAL)):
        clock.advance(INTERVAL)
        Reaper(ledger.connection, "b").reap()
    assert on_duty(hands[:0:-1]) == ["e", "b"]
    assert not beat(hands[0]).on_duty


def test_one_that_leaves_or_is_unfit_makes_way_at_once(hands, ledger):
    on_duty(hands)
    ledger.claims.leave(hands[0].info)
    assert beat(hands[1], fit=False).on_duty
    assert on_duty(hands[2:]) == ["c", "d"]


def test_more_are_called_while_archiving_is_behind(hands, ledger):
    late = ledger.connection.key("archiving", "redis")
    ledger.connection.redis.zadd(late, dict.fromkeys(range(200), 1))
    assert on_duty(hands) == ["a", "b", "c", "d"]
    ledger.connection.redis.delete(late)
    assert on_duty(hands) == ["c", "d"]


def test_workers_with_no_store_take_no_turn_from_those_with_one(hands, savers):
    on_duty(hands)
    assert on_duty(savers) == ["one", "two"]


def test_a_message_that_lies_in_a_queue_shows_that_a_wait_has_gone_deaf(hand, ledger, monkeypatch):
    monkeypatch.setattr(messages, "UNDER_WAY", 0)
    wait = ledger.messages.wait("hand")
    wait._link.connect()
    monkeypatch.setattr(wait._link, "send_packed_command", lambda *_, **__: None)
    wait.begin(["medium"])
    beat(hand)
    assert (wait.take(0), wait.queues) == (None, ["medium"])
    hand.submit(Action.shell("true"))
    beat(hand)
    assert (wait.take(0), wait.queues) == (None, ())


def test_nothing_of_a_worker_is_left_on_file(hand, ledger):
    for snapshots in (["one", "two"], ["two", "three"]):
        hand.info = hand.info.model_copy(update={"snapshots": snapshots})
        beat(hand)
    redis, key = ledger.connection.redis, ledger.connection.key
    assert len(redis.keys(key("at-hand", "*"))) == 2
    ledger.claims.leave(hand.info)
    assert [redis.keys(key(kind, "*")) for kind in ("at-hand", "sizes", "duty")] == [[], [], []]


@pytest.mark.parametrize(
    ("unknown", "why"),
    [(["sizes:medium"], "larger_worker"), (["workers", "serving:medium"], "too_large")],
    ids=["a worker of an earlier release", "one that such a worker has struck off"],
)
def test_sizes_are_judged_rightly_beside_an_earlier_release(hand, ledger, unknown, why):
    beat(Hand(ledger, "other"))
    for name in unknown:
        ledger.connection.redis.zrem(ledger.connection.key(name), "other")
    job = hand.submit(Action.shell("true", memory_mb=4096))
    hand.claim(hand.fetch(), most_memory_mb=1024)
    assert ledger.results.standing(job).job.aside == why
