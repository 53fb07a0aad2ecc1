"""Drives every script in seeded random orders on real Redis, and checks the promises each step."""

import json
import random
from collections import Counter

import pytest

from goldcage import Action, Risk, Status
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded
from tests.support.by_hand import LEASE

KEEP = 30 * 86_400
MAX_TRIES = 3
STEPS = 300
# Weighted so that few jobs are alive at once, and each meets many faults.
WEIGHTS = {
    "submit": 3,
    "fetch": 10,
    "claim_late_or_again": 2,
    "begin": 3,
    "finish": 5,
    "let_time_pass": 6,
    "cancel": 0.5,
    "pause": 1,
    "submit_several": 0.5,
    "claim_several": 2,
    "begin_several": 1,
    "finish_several": 2,
}
PLACES = ("delayed", "waiting", "sent", "leases")
ALLOWED = {
    "queued": [{"delayed"}, {"waiting", "sent"}, {"waiting", "held"}],
    "running": [{"leases"}],
}
# What may outlive every job. None of it grows with their number, and `gone` and `wider` expire.
STANDING = ("sequence", "totals", "latency", "queues", "pulse", "gone:", "wider:", "test:")
STANDING += ("usage:", "audit:")  # Counts by day, which expire, and a bounded queue.


def leftovers(redis):
    names = [name.decode().removeprefix("goldcage:") for name in redis.scan_iter(count=1000)]
    return [name for name in names if not name.startswith(STANDING)]


class Fleet:
    """Callers and workers that misbehave, and a model of what they may see."""

    def __init__(self, hand, redis, clock, seed):
        self.hand, self.ledger, self.redis, self.clock = hand, hand.ledger, redis, clock
        self.choose = random.Random(seed).choice
        self.actions, self.claims, self.fetched = {}, [], []
        self.finals, self.ran = {}, Counter()
        self.begun, self.accepted = set(), set()

    def recent(self, items):
        return [self.choose(list(items)[-3:])] if items else []

    def action(self, lane):
        return Action.shell(
            "true",
            keep=KEEP,
            labels=self.choose([{}, {"lane": lane}]),
            profile=self.choose([None, "online"]),
            retries=self.choose([0, 0, 1, 2]),
            delay=self.choose([0, 0, 0, 100]),
            queue_timeout=self.choose([None, None, None, 1000]),
        )

    def submit(self):
        tenant, lane = self.choose("ab"), self.choose("xy")
        action = self.action(lane)
        job_id = self.hand.submit(action, tenant, lane)
        self.actions[job_id] = action
        if self.choose([True, False]):
            assert self.hand.submit(action, tenant, lane, id=job_id) == job_id

    def fetch(self):
        if job_id := self.hand.fetch():
            self.fetched.append(job_id)
            steps = self.choose([0, 1, 2, 2, 2])
            if steps and self.try_claim(job_id) and steps == 2:
                self.try_begin(self.claims[-1])

    def claim_late_or_again(self):
        for job_id in self.recent(self.fetched):
            self.try_claim(job_id, room_mb=self.choose([None, 1]))

    def try_claim(self, job_id, **options):
        before = self.hand.state(job_id)
        claim = self.hand.claim(job_id, **options)
        if isinstance(claim, Claim):
            assert before == "queued"
            self.claims.append(claim)
        return isinstance(claim, Claim)

    def begin(self):
        for claim in self.recent(self.claims):
            self.try_begin(claim)

    def try_begin(self, claim):
        self.note_begin(claim, claim.begin(repeatable=True))

    def note_begin(self, claim, verdict):
        if verdict == "ok" and claim.token not in self.begun:
            self.begun.add(claim.token)
            self.ran[claim.job.id] += 1

    def ending(self, claim):
        began = claim.token in self.begun
        return self.choose(["succeeded", "failed", "lost"]) if began else "error"

    def finish(self):
        for claim in self.recent(self.claims):
            try:
                self.hand.finish(claim, self.ending(claim), began=claim.token in self.begun)
            except Superseded:
                return
            self.note_finish(claim)

    def note_finish(self, claim):
        newest = [each for each in self.claims if each.job.id == claim.job.id][-1]
        assert claim is newest or claim.token in self.accepted
        self.accepted.add(claim.token)

    def several(self, items):
        """Some of the latest, of which one may come twice."""
        return [self.choose(list(items)[-5:]) for _ in range(4)] if items else []

    def submit_several(self):
        tenant, lane = self.choose("ab"), self.choose("xy")
        actions = [self.action(lane) for _ in range(4)]
        receipts = self.hand.submit_all(actions, tenant, lane)
        self.actions.update(zip((each.id for each in receipts), actions, strict=True))

    def claim_several(self):
        self.fetched += filter(None, (self.hand.fetch() for _ in range(3)))
        ids = self.several(self.fetched)
        queued = {each for each in ids if self.hand.state(each) == "queued"}
        options = {"spare": self.choose([0, 3]), "room_mb": self.choose([None, None, None, 1])}
        for claim in self.hand.claim_all(ids, **options):
            if isinstance(claim, Claim):
                queued.remove(claim.job.id)
                self.claims.append(claim)

    def begin_several(self):
        claims = self.several(self.claims)
        calls = [
            ({"id": each.job.id, "token": each.token, "repeatable": True}, ()) for each in claims
        ]
        answers = self.ledger.connection.scripts("begin", calls)
        for claim, (answer,) in zip(claims, answers, strict=True):
            self.note_begin(claim, answer["outcome"])

    def finish_several(self):
        endings = [(claim, self.ending(claim)) for claim in self.several(self.claims)]
        for (claim, _), accepted in zip(endings, self.hand.finish_all(endings), strict=True):
            if accepted:
                self.note_finish(claim)

    def let_time_pass(self):
        self.clock.advance(self.choose([10, 70, LEASE + 1]))
        self.hand.beat(*self.choose([[], [], self.claims[-2:]]))
        if self.choose([True, True, False]):
            self.ledger.reaper.reap()

    def cancel(self):
        for job_id in self.recent(self.actions):
            assert self.ledger.admin.cancel(job_id) != "queued"

    def pause(self):
        self.ledger.admin.pause(Risk.MEDIUM, self.choose([True, False, False, False]))

    def members(self, *names):
        return {each.decode() for name in names for each in self.redis.zrange(name, 0, -1)}

    def check(self):
        places = {name: self.members(f"goldcage:{name}:medium") for name in PLACES}
        places["held"] = self.members(*self.redis.keys("goldcage:lane:*"))
        stored = self.redis.mget(["none", *(f"goldcage:job:{each}" for each in self.actions)])
        records = [json.loads(text) for text in stored[1:]]
        self.check_counts(records, places)
        for record in records:
            job_id, state, action = record["id"], record["state"], self.actions[record["id"]]
            found = {name for name, ids in places.items() if job_id in ids}
            assert found in ALLOWED.get(state, [set()]), (state, found)

            ending = state, record.get("finished"), len(record["attempts"])
            if job_id in self.finals or Status(state).final:
                assert self.finals.setdefault(job_id, ending) == ending

            free_repeats = 0 if action.profile else MAX_TRIES - 1
            allowed = 0 if state in ("error", "expired") else 1 + action.retries + free_repeats
            assert self.ran[job_id] <= allowed
        assert sum(map(int, self.redis.hvals("goldcage:totals"))) == len(self.finals)
        counted = self.redis.sunion("goldcage:unfinished:a", "goldcage:unfinished:b")
        assert {each.decode() for each in counted} == self.actions.keys() - self.finals.keys()

    def check_counts(self, records, places):
        """What runs gather agrees with the records."""
        reads = self.redis.pipeline(transaction=False)
        reads.hgetall("goldcage:charges").get("goldcage:reserved").lrange(
            "goldcage:mq:medium", 0, -1
        )
        reads.zrange("goldcage:index:status:running", 0, -1).zrange("goldcage:charge-ends", 0, -1)
        for tenant in "ab":
            reads.hmget(f"goldcage:holds:{tenant}", "jobs", "reserved").zscore(
                "goldcage:holders", tenant
            )
        charges, reserved, listed, running, ends, *held = reads.execute()
        assert set(charges) == set(running) == set(ends) == set(map(str.encode, places["leases"]))
        assert set(map(bytes.decode, listed)) <= places["sent"]
        charges = [json.loads(text) for text in charges.values()]
        assert int(reserved or 0) == sum(each["left"] for each in charges)
        for tenant, (jobs, room), rank in zip("ab", held[::2], held[1::2], strict=True):
            own = sum(each["bytes"] for each in records if each["tenant"] == tenant)
            assert int(jobs or 0) == (rank or 0) == own
            assert int(room or 0) == sum(c["reserved"] for c in charges if c["tenant"] == tenant)

    def serve_soundly(self):
        self.ledger.admin.pause(Risk.MEDIUM, False)
        for _ in range(2):
            self.clock.advance(LEASE + 1)
            self.ledger.reaper.reap()
            while job_id := self.hand.fetch():
                if isinstance(claim := self.hand.claim(job_id), Claim):
                    self.hand.finish(claim)


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("seed", range(8))
def test_any_order_of_events_keeps_the_promises(hand, ledger, redis_server, clock, seed):
    fleet = Fleet(hand, redis_server.client, clock, seed)
    for step in random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        getattr(fleet, step)()
        fleet.check()

    # Whatever happened, one sound worker ends every job, and after `keep` Redis is empty.
    fleet.serve_soundly()
    fleet.check()
    assert fleet.finals.keys() == fleet.actions.keys()
    for status in {ending[0] for ending in fleet.finals.values()}:
        listed = {record.id for record in ledger.admin.jobs(status=status)}
        assert listed == {job for job, ending in fleet.finals.items() if ending[0] == status}
    used = Counter()
    for name in redis_server.client.keys("goldcage:usage:v1:*:*"):
        used.update({field: int(n) for field, n in redis_server.client.hgetall(name).items()})
    assert used[b"medium:jobs"] == len(fleet.actions)
    assert used[b"medium:attempts"] == sum(ending[2] for ending in fleet.finals.values())
    hand.beat()
    clock.advance(KEEP + 1)
    ledger.reaper.reap()
    assert leftovers(redis_server.client) == []
