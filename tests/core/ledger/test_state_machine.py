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
}
PLACES = ("delayed", "waiting", "sent", "leases")
ALLOWED = {
    "queued": [{"delayed"}, {"waiting", "sent"}, {"waiting", "held"}],
    "running": [{"leases"}],
}
# What may outlive every job. None of it grows with their number, and `gone` expires.
STANDING = ("sequence", "totals", "latency", "queues", "pulse", "gone:", "test:")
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

    def submit(self):
        tenant, lane = self.choose("ab"), self.choose("xy")
        action = Action.shell(
            "true",
            keep=KEEP,
            labels={"lane": lane},
            profile=self.choose([None, "online"]),
            retries=self.choose([0, 0, 1, 2]),
            delay=self.choose([0, 0, 0, 100]),
            queue_timeout=self.choose([None, None, None, 1000]),
        )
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
        if claim.begin(repeatable=True) == "ok" and claim.token not in self.begun:
            self.begun.add(claim.token)
            self.ran[claim.job.id] += 1

    def finish(self):
        for claim in self.recent(self.claims):
            began = claim.token in self.begun
            ending = self.choose(["succeeded", "failed", "lost"]) if began else "error"
            try:
                self.hand.finish(claim, ending, began=began)
            except Superseded:
                return
            newest = [each for each in self.claims if each.job.id == claim.job.id][-1]
            assert claim is newest or claim.token in self.accepted
            self.accepted.add(claim.token)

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
        for record in map(json.loads, stored[1:]):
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
    hand.beat()
    clock.advance(KEEP + 1)
    ledger.reaper.reap()
    assert leftovers(redis_server.client) == []
