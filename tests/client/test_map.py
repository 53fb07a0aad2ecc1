"""`map`: order, bounds, failures, and named batches."""

import itertools
import json
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client, ConfigError, JobNotFound, KeyConflict, Overloaded, WaitTimeout
from goldcage._client import batch
from tests.support.waiting import WAIT, until


def numbered(numbers, **options):
    return (Action.shell(str(number), **options) for number in numbers)


def texts(results):
    return [result.stdout_text for result in results]


def states(ledger):
    return sorted(record.state for record in ledger.admin.jobs())


@pytest.mark.parametrize(("ordered", "first"), [(True, 0), (False, 2)])
def test_results_come_in_order_or_as_completed(cage, hand, ordered, first):
    results = cage.map(numbered(range(3)), WAIT, ordered=ordered)
    with ThreadPoolExecutor() as threads:
        earliest = threads.submit(next, results)
        claims = [hand.begin() for _ in range(3)]
        hand.echo(claims.pop())
        if not ordered:
            earliest.result(WAIT)
        for claim in reversed(claims):
            hand.echo(claim)
    found = [earliest.result(), *results]
    assert found[0].index == first
    assert sorted((each.index, each.stdout_text) for each in found) == list(enumerate("012"))


def test_an_endless_input_is_read_only_a_window_ahead(cage, echoing):
    counter = itertools.count()
    results = cage.map(numbered(counter), WAIT, window=8)
    assert texts(itertools.islice(results, 100)) == [str(number) for number in range(100)]
    assert next(counter) <= 108
    results.close()


def test_closing_early_cancels_only_the_maps_own_jobs(cage, hand, ledger):
    theirs = cage.submit(Action.shell("theirs", key="k", risk="high"))
    actions = [Action.shell("0"), Action.shell("theirs", key="k", risk="high"), Action.shell("2")]
    results = cage.map(actions, WAIT)
    with ThreadPoolExecutor() as threads:
        threads.submit(next, results)
        first = hand.begin()
        until(lambda: ledger.connection.redis.llen(ledger.connection.key("mq", "medium")))
        hand.echo(first)
    results.close()
    assert theirs.state() == "queued"
    assert states(ledger) == ["cancelled", "queued", "succeeded"]


def test_a_timeout_cancels_nothing(cage, ledger):
    with pytest.raises(WaitTimeout, match="no worker serves medium"):
        list(cage.map(numbered(range(3)), wait=0.05))
    assert states(ledger) == ["queued"] * 3


def test_a_refused_or_expired_action_does_not_end_the_batch(cage, echoing):
    odd = [Action.shell("", image="nope"), Action.shell("", risk="high", queue_timeout=0.1)]
    results = list(cage.map([*odd, Action.shell("fine")], WAIT))
    assert [result.status for result in results] == ["denied", "expired", "succeeded"]
    assert "no worker has 'nope'" in results[0].error


def test_the_same_key_twice_gives_two_results_of_one_job(cage, echoing):
    results = list(cage.map(numbered([7, 7], key="k"), WAIT))
    assert (texts(results), echoing) == (["7", "7"], ["7"])


def test_results_before_a_failing_input_are_delivered_first(cage, echoing):
    results = cage.map((Action.shell(str(6 // number)) for number in (3, 2, 0)), WAIT)
    assert texts(itertools.islice(results, 2)) == ["2", "3"]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_it_backs_off_when_the_fleet_is_full(door, ledger, echoing, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_MAX_QUEUED", "1")
    with Client(**door.way()) as cage:
        cage.submit(Action.shell("in the way", delay=600, queue_timeout=1))
        with pytest.raises(WaitTimeout, match="queue is full"):
            list(cage.map(numbered([0]), wait=0.2))
        cage.job(next(ledger.admin.jobs()).id).cancel()
        assert texts(cage.map(numbered(range(20)), WAIT)) == [str(number) for number in range(20)]


def test_delivered_results_are_kept_until_their_room_is_needed(cage, hand, clock, redis_server):
    actions = [*numbered([0, 1]), Action.shell("2", keep=3600), Action.shell("3", key="k")]
    with ThreadPoolExecutor() as threads:
        mapped = threads.submit(list, cage.map(actions, WAIT))
        for size in (10, 1 << 20, 0, 0):
            hand.finish(hand.begin(), files={"out": bytes(size)})
    small, large, kept, keyed = mapped.result()
    clock.advance(120)
    assert cage.job(small.job_id).result(0).files["out"] == bytes(10)
    redis_server.client.config_set("maxmemory", redis_server.client.info()["used_memory"] // 2)
    with pytest.raises(Overloaded):
        cage.submit(Action.shell(""))
    with pytest.raises(JobNotFound):
        cage.job(small.job_id)
    assert [cage.job(each.job_id).state() for each in (large, kept, keyed)] == ["succeeded"] * 3
    assert (small.files["out"], large.files["out"]) == (bytes(10), bytes(1 << 20))


KILLED_PRODUCER = """
import json, os, sys
from goldcage import Action, Client
actions = (Action.shell(str(number), keep=1) for number in range(40))
for result in Client(**json.load(sys.stdin)).map(actions, name="nightly", window=10):
    if result.index == 15:
        os.kill(os.getpid(), 9)
"""


def test_a_named_batch_resumes_after_its_producer_is_killed(cage, echoing, door, ledger):
    way = json.dumps(door.way()).encode()
    killed = subprocess.run([sys.executable, "-c", KILLED_PRODUCER], input=way, timeout=WAIT)
    assert killed.returncode == -9
    resumed = list(cage.map(numbered(range(40), keep=1), WAIT, name="nightly"))
    assert [result.index for result in resumed] == list(range(15, 40))
    assert echoing == [str(number) for number in range(40)]
    (batch,) = ledger.batches.all()
    assert (batch.name, batch.delivered, batch.undelivered) == ("nightly", {"succeeded": 40}, 0)


def test_a_named_batch_keeps_undelivered_results_until_it_is_deleted(cage, hand, ledger, clock):
    with pytest.raises(WaitTimeout):
        list(cage.map(numbered(range(3)), wait=0, name="b"))
    hand.echo()
    clock.advance(10 * 86_400)
    ledger.reaper.reap()
    results = cage.map(numbered(range(3)), WAIT, name="b")
    assert next(results).stdout == b"0"
    results.close()
    assert states(ledger) == ["queued", "queued", "succeeded"]
    assert (cage.delete_batch("b"), cage.delete_batch("b")) == (True, False)
    assert states(ledger) == ["cancelled", "cancelled", "succeeded"]
    clock.advance(86_401)
    ledger.reaper.reap()
    assert (states(ledger), ledger.connection.redis.keys("goldcage:batch*")) == ([], [])


def test_a_named_batch_notices_that_its_input_changed(cage, echoing):
    list(cage.map(numbered([0, 1]), WAIT, name="b"))
    with pytest.raises(KeyConflict, match="action 1 is not the one"):
        list(cage.map(numbered([0, 5]), WAIT, name="b"))


def test_the_policy_can_forbid_a_shared_kernel(door, tmp_path, monkeypatch):
    (tmp_path / "policy.toml").write_text("share_kernel = false")
    monkeypatch.setenv("GOLDCAGE_POLICY", str(tmp_path / "policy.toml"))
    with Client(**door.way()) as cage, pytest.raises(ConfigError, match="forbids"):
        list(cage.map(numbered([0]), WAIT, share_kernel=True))


def test_a_list_keeps_its_order_when_part_of_a_page_is_refused(door, echoing, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_MAX_QUEUED", "5")
    # The first of each pair of keys may find the queue full, and the second find its job.
    actions = [Action.shell(str(number % 20), key=str(number % 20)) for number in range(40)]
    actions[7] = Action.shell("7", profile="unknown")
    with Client(**door.way()) as cage:
        results = list(cage.map(actions, WAIT))
    assert [result.index for result in results] == list(range(40))
    assert results[7].status == "denied"
    assert [result.stdout for result in results] == [
        b"" if number == 7 else b"%d" % (number % 20) for number in range(40)
    ]


@pytest.mark.parametrize(("queued", "longest"), [(0, 2), (1000, 8)])
def test_pages_grow_only_while_the_fleet_has_a_backlog(cage, echoing, monkeypatch, queued, longest):
    note, send, pages = batch.Batch._note, cage._backend.submit_page, []
    monkeypatch.setattr(batch, "GATHER", WAIT)
    monkeypatch.setattr(batch.Batch, "_gather", lambda _: 0)
    monkeypatch.setattr(batch.Batch, "_note", lambda self, given, _: note(self, given, queued))
    monkeypatch.setattr(
        cage._backend,
        "submit_page",
        lambda group, page: pages.append(len(page)) or send(group, page),
    )
    results = cage.map([Action.shell(str(number)) for number in range(50)], WAIT, window=32)
    assert [result.stdout for result in results] == [b"%d" % number for number in range(50)]
    assert max(pages) == longest


def test_an_input_that_may_block_has_each_action_submitted_first(cage, echoing, ledger):
    def actions():
        for number in range(3):
            assert len(list(ledger.admin.jobs())) == number
            yield Action.shell(str(number))

    assert len(list(cage.map(actions(), WAIT))) == 3


def test_a_short_keep_starts_only_when_the_result_is_delivered(cage, hand, clock):
    with ThreadPoolExecutor() as threads:
        mapped = threads.submit(list, cage.map(numbered([0, 1], keep=2), WAIT))
        slow = hand.begin()
        hand.echo()
        clock.advance(100)
        hand.echo(slow)
    assert texts(mapped.result()) == ["0", "1"]
    clock.advance(3)
    with pytest.raises(JobNotFound):
        cage.job(mapped.result()[1].job_id)


def test_a_batch_that_the_fleet_keeps_refusing_says_why(door, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_MAX_REDIS_MEMORY", "0.0000001")
    with Client(**door.way()) as cage, warnings.catch_warnings(action="error"):
        results = cage.map(numbered([0]))
        with pytest.raises(UserWarning, match=r"the batch waits: .* of its memory"):
            next(results)


def test_tenants_who_choose_one_name_share_no_batch_and_no_kernel(door, cage, echoing, ledger):
    with Client(**door.way("other")) as other:
        for client, number in ((cage, 1), (other, 2)):
            results = client.map(numbered([number]), WAIT, name="b", share_kernel=True)
            assert texts(results) == [str(number)]
        # A worker keeps sandboxes apart by these two together.
        records = [ledger.results.standing(job.id).job for job in ledger.admin.jobs()]
        shares = [(record.tenant, record.share) for record in records]
        assert [tenant for tenant, share in shares if share] == ["other", "default"]
        assert other.delete_batch("b")
    assert [each.tenant for each in ledger.batches.all()] == ["default"]


def test_results_come_while_a_slow_input_is_still_being_read(cage, echoing):
    seen = []

    def actions():
        until_then = time.monotonic() + WAIT
        while not seen:
            assert time.monotonic() < until_then, "no result came before the window was full"
            yield Action.shell("0")

    for result in cage.map(actions(), WAIT, window=1 << 20):
        seen.append(result)
    assert seen[0].stdout == b"0"
