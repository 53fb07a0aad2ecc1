"""Results that a `map` has delivered stay for their `keep`, unless their room is needed."""

import hashlib

import pytest

from goldcage import Action, Overloaded
from goldcage_core.contract.batches import Delivery
from goldcage_core.contract.options import DAY
from goldcage_core.ledger.content.uploads import Uploads
from goldcage_core.ledger.redis import library

SIZE = 200_000


@pytest.fixture
def delivered(hand, ledger, clock):
    def make(tenant, brief=True):
        job_id = hand.submit(Action.shell("", stdin=bytes(SIZE)), tenant, index=0)
        hand.echo()
        ledger.batches.deliver(tenant, None, [Delivery(id=job_id, index=0, brief=brief)], None)
        clock.advance(1)
        return job_id

    return make


@pytest.fixture
def fill(redis_server):
    """Makes Redis as full as producers may make it."""
    client = redis_server.client
    return lambda: client.config_set("maxmemory", int(client.info()["used_memory"] / 0.7))


def kept(ledger, job_ids):
    listed = {job.id for job in ledger.admin.jobs()}
    return [each in listed for each in job_ids]


def submit_until_refused(hand, tenant):
    with pytest.raises(Overloaded):
        [hand.submit(Action.shell("", stdin=bytes(SIZE)), tenant) for _ in range(60)]


def test_a_long_map_is_never_refused_for_its_own_results(ledger, delivered, redis_server):
    redis_server.client.config_set("maxmemory", "12mb")
    found = kept(ledger, [delivered("acme") for _ in range(80)])
    assert found == sorted(found)
    assert 10 < sum(found) < 80


def test_a_tenant_that_fills_redis_loses_only_its_own(hand, ledger, delivered, redis_server):
    redis_server.client.config_set("maxmemory", "12mb")
    others, own, wanted = delivered("few"), delivered("acme"), delivered("acme", brief=False)
    submit_until_refused(hand, "acme")
    redis_server.client.set("results that came in", bytes(5 * SIZE))
    ledger.reaper.reap()
    assert kept(ledger, [others, own, wanted]) == [True, False, True]


def test_results_that_crowd_redis_go_first_and_only_while_they_do(hand, ledger, delivered, fill):
    many = [delivered("many") for _ in range(24)]
    few, own = delivered("few"), delivered("acme")
    fill()
    hand.submit(Action.shell("", stdin=bytes(2 * SIZE)), "acme")
    assert kept(ledger, [many[0], many[-1], few, own]) == [False, True, True, True]
    submit_until_refused(hand, "acme")
    assert kept(ledger, [many[-1], few, own]) == [True, True, False]
    assert sum(kept(ledger, many)) < 12


def test_neither_a_repeat_nor_what_has_expired_counts_against_a_tenant(
    hand, ledger, delivered, clock, fill
):
    for _ in range(20):
        delivered("few")
    clock.advance(DAY / 2)
    last = delivered("few")
    for _ in range(20):
        ledger.batches.deliver("few", None, [Delivery(id=last, index=0, brief=True)], None)
    clock.advance(DAY / 2)
    ledger.reaper.reap()
    fill()
    submit_until_refused(hand, "acme")
    assert kept(ledger, [last]) == [True]


def test_an_upload_and_the_reaper_make_room_too(ledger, delivered, fill, redis_server):
    jobs = [delivered("acme") for _ in range(20)]
    fill()
    Uploads(ledger.connection, 1 << 30).put("zenith", [bytes(SIZE)], 60)
    left = sum(kept(ledger, jobs))
    redis_server.client.set("results that came in", bytes(5 * SIZE))
    ledger.reaper.reap()
    assert 0 < sum(kept(ledger, jobs)) < left < 20


def test_nothing_goes_for_a_job_that_could_never_fit(hand, ledger, delivered, fill):
    job_id = delivered("acme")
    fill()
    with pytest.raises(Overloaded):
        hand.submit(Action.shell("", stdin=bytes(20 << 20)), "acme")
    assert kept(ledger, [job_id]) == [True]


def test_the_index_forgets_what_has_expired(delivered, clock, redis_server):
    delivered("acme")
    clock.advance(DAY)
    delivered("acme")
    assert redis_server.client.zcard("goldcage:spare:acme") == 1


def test_a_deleted_batchs_results_have_their_keep(hand, ledger, clock, fill):
    actions = [Action.shell("", **options) for options in ({}, {"keep": 600}, {"key": "k"})]
    jobs = [hand.submit(each, batch="b", index=index) for index, each in enumerate(actions)]
    hand.echo()
    ledger.batches.delete("default", "b")
    clock.advance(120)
    assert [hand.state(each) for each in jobs] == ["succeeded", "cancelled", "cancelled"]
    fill()
    with pytest.raises(Overloaded):
        hand.submit(Action.shell("", stdin=bytes(900_000)))
    assert kept(ledger, jobs) == [False, True, True]


def test_calls_that_share_a_run_share_its_bound_on_dropping(
    hand, ledger, delivered, redis_server, monkeypatch
):
    spare, usual = [delivered("acme") for _ in range(8)], library.script

    def bounded(name):
        text = usual(name)[1].replace("MOST_DROPPED = 10000", "MOST_DROPPED = 2")
        return hashlib.sha1(text.encode()).hexdigest(), text

    monkeypatch.setattr(library, "script", bounded)
    redis_server.client.set("so much that no dropping helps", bytes(40 * SIZE))
    redis_server.client.config_set("maxmemory", "8mb")
    refusals = hand.submit_all([Action.shell("true")] * 3, "acme")
    assert [type(each) for each in refusals] == [Overloaded] * 3
    assert kept(ledger, spare) == [False] * 2 + [True] * 6
