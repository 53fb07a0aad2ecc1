"""Calls that share a run of a script share its commands, and are judged as if each were alone."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, GoldcageError, Overloaded
from goldcage_core.config.settings import Settings
from goldcage_core.contract.batches import Delivery
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs import cohort
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Report
from goldcage_core.policy import Policy
from tests.support.by_hand import Hand
from tests.support.proxy import Proxy
from tests.support.waiting import WAIT
from tests.system.faults.support import call_of

NOTHING = Action.shell("true")


@pytest.fixture
def in_step(monkeypatch):
    """Threads count as in step however slowly they run."""
    monkeypatch.setattr(cohort, "IN_STEP", WAIT)
    monkeypatch.setattr(cohort, "HELD_UP", WAIT)


def claimed(hand, count):
    hand.claim("0" * 24, spare=count)  # So that as many are sent.
    hand.submit_all([NOTHING] * count)
    return hand.claim_all([hand.fetch() for _ in range(count)])


def side_by_side(work, claims):
    with ThreadPoolExecutor(len(claims)) as threads:
        return [threads.submit(work, claim) for claim in claims]


def calls(redis_server):
    stats = redis_server.client.info("commandstats")
    redis_server.client.config_resetstat()
    return {name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()}


@pytest.mark.usefixtures("in_step", "clock")
def test_a_cohort_takes_one_run_for_each_stage_and_few_commands_for_each_job(hand, redis_server):
    def attempt(claim):
        return claim.begin(repeatable=True), hand.finish(claim)

    for _ in range(2):  # The first loads the scripts.
        calls(redis_server)
        ends = side_by_side(attempt, claimed(hand, 16))
    counts = calls(redis_server)

    assert [end.result() for end in ends] == [("ok", "succeeded")] * 16
    assert counts["evalsha"] == 5 + 16  # Each message is fetched by itself here.
    assert sum(counts.values()) < 16 * 25


@pytest.mark.usefixtures("in_step")
def test_each_of_a_cohort_gets_its_own_verdict(hand, ledger):
    sound, cancelled, stale = claims = claimed(hand, 3)
    ledger.admin.cancel(cancelled.job.id)
    stale.token = "0" * 16
    verdicts = side_by_side(lambda claim: claim.begin(repeatable=True), claims)
    assert [each.result() for each in verdicts] == ["ok", "cancelled", "stale"]

    def finish(claim):
        return hand.finish(claim, stdout=claim.job.id.encode() * (claim is not stale))

    *_, refused = side_by_side(finish, claims)
    assert isinstance(refused.exception(), Superseded)
    assert hand.result(sound.job.id).stdout_text == sound.job.id
    assert hand.state(stale.job.id) == "running"


@pytest.mark.usefixtures("in_step")
def test_only_those_that_may_begin_are_told_so(hand, ledger):
    sound, cancelled = claims = claimed(hand, 2)
    ledger.admin.cancel(cancelled.job.id)
    told = []
    side_by_side(lambda one: one.begin(repeatable=True, if_ok=lambda: told.append(one)), claims)
    assert [claim.job.id for claim in told] == [sound.job.id]


@pytest.mark.usefixtures("in_step")
@pytest.mark.parametrize("size", [1, 3])
def test_what_comes_first_is_done_before_the_ending_is_sent(hand, size):
    def finish(claim):
        seen = []
        state = claim.finish(
            "succeeded", Report(), began=True, first=lambda: seen.append(hand.state(claim.job.id))
        )
        return *seen, state

    ends = side_by_side(finish, claimed(hand, size))
    assert [end.result() for end in ends] == [("running", "succeeded")] * size


@pytest.mark.usefixtures("in_step")
def test_one_calls_error_is_its_own_and_loses_no_write_of_the_others(hand, redis_server):
    redis, claims = redis_server.client, claimed(hand, 8)
    broken = claims[3].job.id
    redis.set(f"goldcage:job:{broken}:out", "no hash")
    ends = side_by_side(hand.finish, claims)
    assert isinstance(ends.pop(3).exception(), GoldcageError)
    assert [end.result() for end in ends] == ["succeeded"] * 7
    assert redis.zrange("goldcage:leases:medium", 0, -1) == [broken.encode()]
    assert redis.hgetall("goldcage:totals") == {b"medium:succeeded": b"7"}


def test_what_a_run_gathered_before_an_error_is_written(hand, redis_server):
    redis, (first, second) = redis_server.client, claimed(hand, 2)
    redis.set(f"goldcage:job:{second.job.id}:out", "no hash")
    with pytest.raises(GoldcageError, match="WRONGTYPE"):
        hand.finish_all([(first, "succeeded"), (second, "succeeded")])
    assert redis.smembers("goldcage:unfinished:default") == {second.job.id.encode()}


@pytest.mark.parametrize("broken", ["index:status:running", "index:status:succeeded", "totals"])
def test_a_gathered_write_that_is_refused_loses_no_other(hand, redis_server, broken):
    redis, claims = redis_server.client, claimed(hand, 3)
    redis.set(f"goldcage:{broken}", "of another type")
    with pytest.raises(GoldcageError, match="WRONGTYPE"):
        hand.finish_all([(claim, "succeeded") for claim in claims])
    assert [hand.state(claim.job.id) for claim in claims] == ["succeeded"] * 3
    # A lease that stayed would have the reaper run a finished job again.
    stale = ("leases:medium", "unfinished:default", "charges", "charge-ends", "reserved")
    assert not [name for name in stale if redis.exists(f"goldcage:{name}")]
    assert redis.zcard("goldcage:expiry") == 3


def test_a_claim_that_redis_refuses_costs_the_others_no_try(hand, redis_server):
    hand.claim("0" * 24, spare=3)
    hand.submit_all([NOTHING] * 3)
    job_ids = [hand.fetch() for _ in range(3)]
    redis_server.client.set(f"goldcage:job:{job_ids[1]}:in", "no hash")
    before, refused, after = hand.claim_all(job_ids)
    assert refused == "stale"
    for claim in (before, after):
        assert hand.finish(claim) == "succeeded"
        assert len(hand.result(claim.job.id).attempts) == 1


def test_a_member_whose_run_is_frozen_holds_up_no_other(hand, monkeypatch):
    monkeypatch.setattr(cohort, "IN_STEP", 0.2)
    monkeypatch.setattr(cohort, "HELD_UP", 0.01)
    claims, frozen, ended = claimed(hand, 3), threading.Lock(), threading.Semaphore(0)

    def freeze_once():
        if frozen.acquire(blocking=False):
            assert all(ended.acquire(timeout=WAIT) for _ in range(2))

    def finish(claim):
        state = hand.finish(claim, first=freeze_once)
        ended.release()
        return state

    assert [end.result() for end in side_by_side(finish, claims)] == ["succeeded"] * 3


@pytest.mark.usefixtures("in_step")
def test_a_shared_run_whose_reply_is_lost_counts_once(redis_server):
    with Proxy(redis_server.port) as proxy:
        with Ledger(Settings.load(redis_url=proxy.url)) as ledger:
            hand = Hand(ledger)
            claims = claimed(hand, 4)
            trap = proxy.drop_reply(call_of("finish", redis_server))
            ends = side_by_side(hand.finish, claims)
        assert trap.sprung.is_set()
    assert [end.result() for end in ends] == ["succeeded"] * 4
    assert redis_server.client.hgetall("goldcage:totals") == {b"medium:succeeded": b"4"}


@pytest.mark.usefixtures("in_step")
def test_a_claim_that_moves_to_another_connection_leaves_its_cohort(hand, redis_server):
    with Proxy(redis_server.port) as proxy:
        with Ledger(Settings.load(redis_url=proxy.url)) as other:
            moved = [claim.through(other.connection) for claim in claimed(hand, 2)]
            trap = proxy.drop_reply(call_of("finish", redis_server))
            ends = side_by_side(hand.finish, moved)
        assert trap.sprung.is_set()
    assert [end.result() for end in ends] == ["succeeded"] * 2


def test_nobody_waits_long_for_a_job_that_runs_on(hand):
    quick, slow = claimed(hand, 2)
    assert hand.finish(quick) == "succeeded"
    assert hand.state(slow.job.id) == "running"


def test_a_job_that_is_named_twice_in_a_run_is_claimed_once(hand):
    hand.submit(NOTHING)
    first, second = hand.claim_all([hand.fetch()] * 2)
    assert (type(first), second) == (Claim, "stale")


def test_a_page_is_held_to_the_quota_and_the_queues_length_exactly(redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url, max_queued=5)) as ledger:
        policy = Policy.model_validate({"tenants": {"small": {"max_jobs": 3}}})
        later = Action.shell("true", delay=100)
        within_quota = Hand(ledger).submit_all([NOTHING, later] * 3, "small", policy=policy)
        within_length = Hand(ledger).submit_all([later, NOTHING] * 2, "other")
    assert [type(each) for each in within_quota[2:]] == [type(within_quota[0])] + [
        QuotaExceeded
    ] * 3
    assert [isinstance(each, Overloaded) for each in within_length] == [False, False, True, True]


@pytest.mark.parametrize("tenants", ["a" * 16, "abcdefghijklmnop"])
def test_a_claim_of_many_finds_the_room_that_single_claims_would(hand, redis_server, tenants):
    redis = redis_server.client
    redis.config_set("maxmemory", "40mb")
    hand.claim("0" * 24, spare=16)
    for tenant in tenants:
        hand.submit(NOTHING, tenant)
    claims = hand.claim_all([hand.fetch() for _ in tenants])
    together = [each for each in claims if isinstance(each, Claim)]
    assert 1 < len(together) < 16
    charges = map(json.loads, redis.hvals("goldcage:charges"))
    assert int(redis.get("goldcage:reserved")) == sum(charge["left"] for charge in charges)

    redis.flushall()
    singly = [hand.claim(hand.submit(NOTHING, tenant)) for tenant in tenants]
    # What Redis itself uses differs a little between the two.
    assert abs(sum(isinstance(each, Claim) for each in singly) - len(together)) <= 1


def test_a_wide_release_takes_turns(hand):
    hand.submit_all([Action.shell("first")] * 2, "first")
    for tenant, lane in ("ax", "ay", "bz"):
        hand.submit_all([Action.shell(lane)] * 4, tenant, lane)
    hand.claim(hand.fetch(), spare=16)
    assert "".join(hand.echo() for _ in range(13)) == "first" + "xzyzxzyzxyxy"


def test_the_window_narrows_again_when_the_worker_is_full(hand, redis_server):
    hand.claim("0" * 24, spare=5)
    assert 0 < redis_server.client.pttl("goldcage:wider:medium") <= 1000
    hand.claim("0" * 24, spare=0)
    hand.submit_all([NOTHING] * 10)
    assert redis_server.client.llen("goldcage:mq:medium") == 2


def test_a_result_that_is_delivered_twice_in_a_page_is_counted_once(hand, ledger, redis_server):
    job_id = hand.submit(NOTHING, index=0)
    hand.echo()
    ledger.batches.deliver("default", None, [Delivery(id=job_id, index=0, brief=True)] * 2, 0)
    sizes = redis_server.client.hgetall("goldcage:spare:default:sizes")
    assert sizes[b"total"] == sizes[job_id.encode()]
