"""No tenant fills a Redis of 256 MiB or the store, and no accepted job is lost or cut for room."""

import random
from contextlib import suppress

import pytest

from goldcage import Action, InvalidAction, Overloaded, Unavailable
from goldcage_core.config.settings import Settings
from goldcage_core.contract.displays import MAX_DISPLAY_BYTES
from goldcage_core.contract.ids import new_id
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.archiver import Archiver
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.content.uploads import Uploads
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.objectstore.base import Room
from goldcage_core.policy import Policy
from goldcage_core.policy.tenants import Allowance
from tests.support.by_hand import Hand
from tests.support.storage import MIB, archive_all, objects
from tests.support.waiting import until

YEAR = 365 * 86_400
LARGE = bytes(60 * MIB)
RETURNS_A_FILE = Action.shell("true", outputs=["f"], keep=YEAR)

with_a_store = pytest.mark.parametrize("stored_or_not", ["store"], indirect=True)
with_no_store = pytest.mark.parametrize("stored_or_not", ["no store"], indirect=True)


@pytest.fixture
def ledger(stored_or_not, redis_server):
    redis_server.client.config_set("maxmemory", "256mb")
    return stored_or_not


@pytest.fixture
def store_room(ledger, monkeypatch):
    """Gives the store this many MiB, of which what it holds is used."""

    def give(size):
        held = sum(holder.store_bytes for holder in ledger.storage.standing().holders)
        room = Room(size * MIB, max(0, size * MIB - held))
        monkeypatch.setattr(ledger.connection.objects, "room", lambda: room)
        Archiver(ledger.connection).archive()

    return give


def start_all(hand):
    claims = [hand.claim(job) for job in iter(hand.fetch, None)]
    return [claim for claim in claims if isinstance(claim, Claim)]


def run_all(hand, content):
    count = 0
    while claims := start_all(hand):
        for claim in claims:
            hand.finish(claim, files={"f": content})
        count += len(claims)
    return count


def until_refused(add):
    for count in range(10_000):
        try:
            add()
        except Overloaded as refusal:
            return count, refusal
    raise AssertionError("nothing was refused")


def uploader(ledger, tenant, size=4 * MIB, allowance=None):
    uploads = Uploads(ledger.connection, 10_240 * MIB)
    return lambda: uploads.put(tenant, [bytes(size)], 7 * 86_400, allowance)


def submit(ledger, policy, action, tenant="a", **details):
    submission = Submission(id=new_id(), tenant=tenant, lane="lane", **details)
    return ledger.submit(action, policy.decide(action, tenant=tenant), submission).id


def serves_another(hand):
    job = hand.submit(RETURNS_A_FILE, "b")
    (claim,) = [claim for claim in start_all(hand) if claim.job.id == job]
    hand.finish(claim, files={"f": b"whole"})
    return hand.result(job).files["f"] == b"whole"


def waiting_for(ledger, job):
    return ledger.results.standing(job).waiting_for()


def peak(redis_server):
    return redis_server.client.info("memory")["used_memory_peak"]


@with_no_store
def test_large_results_wait_with_the_reason_and_leave_room(ledger, hand, clock, redis_server):
    hand.beat()
    jobs = [hand.submit(RETURNS_A_FILE, "a") for _ in range(12)]
    assert run_all(hand, LARGE) == 2
    assert "its tenant holds its share of Redis's memory" in waiting_for(ledger, jobs[2])
    assert serves_another(hand)
    assert peak(redis_server) < 256 * MIB

    standing = ledger.storage.standing()
    first = standing.holders[0]
    assert (first.tenant, first.waiting, standing.waiting) == ("a", 10, 10)
    assert 120 * MIB < first.redis_bytes < 122 * MIB
    medium = ledger.admin.overview().queues[1]
    assert (medium.queued, medium.delayed) == (0, 10), "more workers would not help"

    ledger.admin.delete(jobs[0])

    def runs():
        ledger.reaper.reap()
        return run_all(hand, LARGE)

    assert until(runs, "Redis to free the memory") == 1
    assert hand.result(jobs[2]).files["f"] == LARGE


@with_a_store
def test_with_a_store_large_results_all_run(ledger, hand, redis_server):
    for _ in range(12):
        hand.submit(RETURNS_A_FILE, "a")
    assert run_all(hand, bytes(3 * MIB)) == 12
    (holder,) = ledger.storage.standing().holders
    assert holder.store_bytes == 36 * MIB
    assert holder.redis_bytes < MIB


def test_room_that_an_attempt_gives_back_starts_the_next_at_once(ledger, hand):
    action = Action.shell("true", outputs=["f"], max_output=4 * MIB)
    jobs = [hand.submit(action, "a") for _ in range(40)]
    claims = start_all(hand)
    assert 0 < len(claims) < 40
    assert serves_another(hand)
    for claim in claims:
        hand.finish(claim)
    run_all(hand, b"")
    assert {hand.state(job) for job in jobs} == {"succeeded"}
    assert ledger.storage.standing().redis.reserved == 0


def test_a_job_that_waits_for_room_can_be_cancelled_or_expire(ledger, hand, clock):
    action = Action.shell("true", outputs=["f"], max_output=4 * MIB, queue_timeout=30)
    *_, cancelled, expired = [hand.submit(action, "a") for _ in range(40)]
    start_all(hand)
    assert ledger.admin.cancel(cancelled) == "cancelled"
    clock.advance(31)
    ledger.reaper.reap()
    assert hand.state(expired) == "expired"
    assert ledger.storage.standing().waiting == 0


@with_no_store
def test_small_results_leave_others_room_to_submit(ledger, hand, redis_server):
    redis_server.client.config_set("maxmemory", "64mb")
    for _ in range(300):
        hand.submit(Action.shell("true", max_output=100_000), "a")
    while claims := start_all(hand):
        for claim in claims:
            hand.finish(claim, stdout=bytes(200_000))
    assert ledger.storage.standing().waiting
    assert serves_another(hand)


def test_a_named_batchs_marks_are_counted_before_they_are_written(ledger, hand):
    def begin_batch():
        hand.submit(Action.shell("true"), "a", batch=new_id(), index=100_000)

    count, _ = until_refused(begin_batch)
    assert count * 800_000 < 0.7 * 256 * MIB
    ledger.storage.free("a", cancel=True)
    assert ledger.storage.standing().holders == []


def test_an_ended_session_counts_until_it_is_freed(ledger, holder):
    session = holder.ask("a", labels={str(number): "x" * 256 for number in range(32)})
    ledger.sessions.close(session)
    ledger.admin.delete(session)
    (held,) = ledger.storage.standing().holders
    assert held.redis_bytes > 8192
    ledger.storage.free("a")
    assert ledger.storage.standing().holders == ledger.sessions.page().items == []


@with_no_store
def test_a_tenant_has_a_share_of_the_queue(ledger, redis_server):
    with Ledger(Settings.load(redis_url=redis_server.url, max_queued=40)) as short:
        hand = Hand(short)
        count, refusal = until_refused(lambda: hand.submit(Action.shell("", delay=YEAR), "a"))
        assert (count, type(refusal)) == (37, QuotaExceeded)
        assert hand.submit(Action.shell("true"), "b")


@with_a_store
def test_past_its_share_of_the_store_a_tenants_jobs_stay_in_redis(ledger, hand, clock, store_room):
    store_room(10)
    jobs = [hand.submit(Action.shell("true", stdin=bytes(900_000)), "a") for _ in range(20)]
    while claims := start_all(hand):
        for claim in claims:
            hand.finish(claim)
    clock.advance(3)
    store_room(10)
    assert 5 < len(objects(ledger)) < 11
    assert all(ledger.intake.action(job).stdin == bytes(900_000) for job in jobs)
    store_room(10)
    assert serves_another(hand)


def test_uploads_stop_at_the_tenants_share(ledger, hand, redis_server):
    count, refusal = until_refused(uploader(ledger, "a", MIB // 2 - 100))
    assert isinstance(refusal, QuotaExceeded)
    assert "tenant 'a' past its share of Redis's memory" in str(refusal)
    assert count / 2 > 0.8 * 0.7 * 256, "alone, it has most of what there is"
    assert serves_another(hand)
    for _ in range(100):
        hand.submit(Action.shell("true"), "b")
    assert peak(redis_server) < 256 * MIB


def test_a_tenant_whose_queued_inputs_fill_its_share_can_still_run_them(ledger, hand):
    action = Action.shell("true", stdin=bytes(1_000_000), outputs=["f"])
    count, _ = until_refused(lambda: hand.submit(action, "a"))
    assert run_all(hand, b"") == count


@with_no_store
def test_inputs_on_their_way_in_count_and_an_abandoned_one_lapses(ledger, hand, clock, monkeypatch):
    script = ledger.connection.script

    def die(name, *raw, **args):
        if name == "stage":
            raise Unavailable("its producer was killed")
        return script(name, *raw, **args)

    def begin():
        with pytest.raises(Unavailable):
            hand.submit(Action.shell("true", stdin=LARGE), "a")

    with monkeypatch.context() as patched:
        patched.setattr(ledger.connection, "script", die)
        assert until_refused(begin)[0] == 2
    clock.advance(901)
    ledger.reaper.reap()
    standing = ledger.storage.standing()
    assert (standing.holders, standing.redis.reserved) == ([], 0)


@with_no_store
def test_a_dozen_cells_run_at_once_and_each_can_return_its_most(ledger, holder):
    for session in [holder.open().job.id for _ in range(12)]:
        holder.step(session, Action.python("pass"))
    claims = start_all(holder.steps)
    assert len(claims) == 12
    for claim in claims:
        holder.finish(claim, files={"displays": bytes(MAX_DISPLAY_BYTES)})
    assert {holder.state(claim.job.id) for claim in claims} == {"succeeded"}


@with_no_store
def test_output_past_its_reservation_waits_for_room_and_is_not_cut(ledger, hand, redis_server):
    job = hand.submit(Action.shell("true"), "a")
    claim, sent = hand.begin(), 0
    piece = entry("stdout", bytes(MIB - 5))
    with pytest.raises(Unavailable, match="no room"):  # noqa: PT012
        while True:
            sent += claim.log(piece, patience=0)
    assert serves_another(hand)
    assert peak(redis_server) < 256 * MIB

    redis_server.client.config_set("maxmemory", "1gb")
    sent += claim.log(piece, patience=0)
    hand.finish(claim)
    assert len(hand.result(job).stdout) == sent // MIB * (MIB - 5)


@with_no_store
def test_a_cancelled_job_stops_waiting_to_write(ledger, hand, redis_server):
    job = hand.submit(Action.shell("true", max_output=0), "a")
    claim = hand.begin()
    redis_server.client.config_set("maxmemory", "3mb")
    ledger.admin.cancel(job)
    with pytest.raises(Superseded):
        claim.log(bytes(MIB))


@with_a_store
def test_small_files_go_to_the_store_when_redis_is_short(ledger, hand, redis_server):
    job = hand.submit(RETURNS_A_FILE, "a")
    claim = hand.begin()
    redis_server.client.config_set("maxmemory", "8mb")
    hand.finish(claim, files={"f": bytes(500_000)})
    assert len(objects(ledger)) == 1
    assert hand.result(job).files["f"] == bytes(500_000)


@with_a_store
def test_a_tenant_has_a_share_of_the_store(ledger, hand, store_room):
    store_room(100)
    count, refusal = until_refused(uploader(ledger, "a"))
    assert count == 22
    assert "its share of the store" in str(refusal)
    uploader(ledger, "b")()

    hand.beat()
    job = hand.submit(RETURNS_A_FILE, "a")
    assert serves_another(hand)
    assert "its share of the store" in waiting_for(ledger, job)
    store_room(200)
    ledger.reaper.reap()
    assert run_all(hand, b"") == 1


@with_a_store
def test_one_job_cannot_fill_the_store(ledger, hand, store_room):
    store_room(30)
    hand.submit(RETURNS_A_FILE, "a")
    with pytest.raises(Unavailable, match="the store has no room"):
        hand.begin().file(0, (bytes(MIB) for _ in range(100)))
    assert ledger.storage.standing().store.free > 3 * MIB


def test_max_stored_mb_counts_results_and_uploads_together(ledger, hand):
    policy = Policy(tenants={"a": Allowance(max_stored_mb=10)})
    hand.beat()
    jobs = [submit(ledger, policy, RETURNS_A_FILE) for _ in range(4)]
    uploader(ledger, "a", 4 * MIB, policy.allowance("a"))()
    assert run_all(hand, bytes(4 * MIB)) == 2
    assert "max_stored_mb" in waiting_for(ledger, jobs[2])
    with pytest.raises(QuotaExceeded, match="the 10 MiB that the policy lets it store"):
        submit(ledger, policy, Action.shell("true"))
    with pytest.raises(QuotaExceeded):
        uploader(ledger, "a", 1, policy.allowance("a"))()
    assert serves_another(hand)


def test_max_keep_refuses_a_longer_keep_and_lowers_the_default(ledger, hand, clock):
    policy = Policy(tenants={"*": Allowance(max_keep=60)})
    with pytest.raises(InvalidAction, match="keep: the policy allows 60 at most") as refused:
        submit(ledger, policy, Action.shell("true", keep=61))
    assert refused.value.ceiling == 60
    submit(ledger, policy, Action.shell("true"))
    submit(ledger, policy, Action.shell("true"), batch="named", index=0)
    assert run_all(hand, b"") == 2
    clock.advance(61)
    assert list(ledger.admin.jobs()) == []


def test_freeing_a_tenant_leaves_its_unfinished_jobs_and_other_tenants(ledger, hand, clock):
    for tenant in "ab":
        for index in range(3):
            hand.submit(RETURNS_A_FILE, tenant, batch="named", index=index)
        uploader(ledger, tenant)()
    run_all(hand, bytes(2 * MIB))
    archive_all(ledger, clock)
    queued = hand.submit(Action.shell("true"), "a")
    assert [each.size for each in ledger.storage.uploads("a")] == [4 * MIB]

    freed = ledger.storage.free("a")
    assert (freed.jobs, freed.uploads, freed.batches, freed.unfinished) == (3, 1, 1, 1)
    assert [job.id for job in ledger.admin.jobs(tenant="a")] == [queued]
    assert [batch.tenant for batch in ledger.batches.all()] == ["b"]
    assert ledger.storage.uploads("a") == []
    assert len(list(ledger.admin.jobs(tenant="b"))) == 3

    assert ledger.storage.free("a", cancel=True).cancelled == 1
    assert [holder.tenant for holder in ledger.storage.standing().holders] == ["b"]
    ledger.storage.free("b")
    ledger.sweeper.sweep()
    assert objects(ledger) == []


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_follow_any_order_of_events(ledger, hand, clock, redis_server, seed):
    redis_server.client.config_set("maxmemory", "24mb")
    chance, claims = random.Random(seed), []

    def add():
        action = Action.shell("", stdin=bytes(size()), outputs=["f"], keep=500, retries=1)
        hand.submit(action, chance.choice("abc"))

    def size():
        return chance.choice([0, 50_000, MIB + 1])

    def finish():
        if claims:
            claim = claims.pop(chance.randrange(len(claims)))
            ending = chance.choice(["succeeded", "failed"])
            with suppress(Superseded):
                hand.finish(claim, ending, bytes(size() // 2), {"f": bytes(size())})

    def wait():
        clock.advance(chance.choice([3, 700]))
        ledger.reaper.reap()

    events = [add, add, add, finish, finish, wait, lambda: claims.extend(start_all(hand))]
    events += [lambda: archive_all(ledger, clock), lambda: uploader(ledger, "a", size())()]
    for event in chance.choices(events, k=80):
        with suppress(Overloaded):
            event()
        assert redis_server.client.info("memory")["used_memory"] < 24 * MIB

    for tenant in "abc":
        ledger.storage.free(tenant, cancel=True)
    clock.advance(700)
    ledger.reaper.reap()
    for tenant in "abc":
        ledger.storage.free(tenant)
    for pattern in ("hold*", "charge*", "reserved", "starved*", "archiving*", "index*", "job*"):
        assert redis_server.client.keys(f"goldcage:{pattern}") == []
