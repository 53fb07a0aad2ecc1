"""Pauses, moves and kills sessions in seeded random orders, with sandboxes that are lists.

A sandbox holds the steps that have been applied to it, and the keys of what still runs.
"""

import copy
import json
import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import pytest

from goldcage import Action, SessionEnded
from goldcage_core.contract.operations import Pause, Start
from goldcage_core.contract.options import DAY
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded
from tests.core.ledger.test_state_machine import leftovers
from tests.support.by_hand import LEASE
from tests.tiers import scaled

WEIGHTS = {
    "ask": 1,
    "send": 7,
    "serve": 14,
    "finish": 8,
    "move": 2,
    "crash": 1,
    "let_time_pass": 3,
    "cancel": 0.7,
    "close": 0.2,
    "leave": 0.3,
}


@dataclass
class Sandbox:
    applied: list = field(default_factory=list)
    running: set = field(default_factory=set)


class Fleet:
    """Workers that never hear that they have lost something, and a model of what may be seen."""

    def __init__(self, workers, redis, clock, seed):
        self.workers, self.ledger, self.redis, self.clock = workers, workers[0].ledger, redis, clock
        self.choose = random.Random(seed).choice
        self.sent, self.jobs, self.finals, self.seen = {}, [], {}, Counter()
        self.holds, self.claims, self.states = [], [], {}

    def record(self, kind, name):
        return json.loads(self.redis.get(f"goldcage:{kind}:{name}"))

    def live(self):
        return [each for each in self.sent if "ended" not in self.record("session", each)]

    def some(self, items):
        return [self.choose(items[-3:])] if items else []

    def save(self, worker, hold, sandbox):
        saved = worker.draft(hold.job.session).id
        self.states[saved] = copy.deepcopy(sandbox)
        return saved

    def ask(self):
        if len(self.live()) < 3:
            kinds = {"durable": self.choose([True, True, False]), "on_idle": "pause"}
            profile = self.choose([None, None, "online"])
            self.sent[self.workers[0].ask(profile=profile, lifetime=DAY, **kinds)] = []

    def send(self):
        for session in self.some(self.live()):
            action = Action.shell("true")
            asked = self.choose([action] * 5 + [Start(action, None), Pause()])
            with suppress(SessionEnded):
                self.jobs.append(self.workers[0].step(session, asked))
                self.sent[session] += self.jobs[-1:] if asked is action else []

    def serve(self):
        worker = self.choose(self.workers)
        for hand, take in ((worker.restores, self.open), (worker.steps, self.begin)):
            if (job_id := hand.fetch()) and isinstance(claim := hand.claim(job_id), Claim):
                take(worker, claim)

    def open(self, worker, hold):
        if self.choose(range(8)) == 0:
            worker.finish(hold, "error", began=False)
            return
        sandbox = copy.deepcopy(self.states[hold.snapshot.id]) if hold.job.resumes else Sandbox()
        first = hold.session.durable and not hold.job.resumes
        saved = self.save(worker, hold, sandbox) if first else None
        assert worker.finish(hold, saved=saved, running=sandbox.running) == "succeeded"
        assert set(hold.adoptable) <= sandbox.running
        sandbox.running = set(hold.adoptable)
        self.holds.append((worker, hold, sandbox))

    def begin(self, worker, claim):
        held = next(each for each in self.holds[::-1] if each[1].job.session == claim.job.session)
        assert held[0] is worker
        assert (claim.job.id in held[2].running) == claim.job.carried
        self.seen["carried"] += claim.job.carried
        if self.choose(range(8)) and claim.begin(repeatable=True, pid=7) == "ok":
            held[2].running.add(claim.job.id)
        self.claims.append((claim, *held))

    def finish(self):
        for entry in self.some(self.claims):
            self.claims.remove(entry)
            claim, worker, hold, sandbox = entry
            if claim.begin(repeatable=True, pid=7) == "cancelled":
                sandbox.running.discard(claim.job.id)
                worker.finish(claim, "cancelled", began=False)
                continue
            sandbox.running.discard(claim.job.id)
            sandbox.applied += [claim.job.id] * (claim.job.op is None)
            terms = {"pauses": claim.job.op == "pause", "session_token": hold.token}
            terms["ends_session"] = None if self.choose(range(12)) else "it died"
            saves = hold.session.durable and not claim.job.is_process and self.choose([1, 1, 0])
            if saves or terms["pauses"] or (hold.session.durable and not terms["ends_session"]):
                terms["saved"] = None if claim.job.is_process else self.save(worker, hold, sandbox)
            with suppress(Superseded):
                assert worker.finish(claim, **terms) == worker.finish(claim, **terms)

    def move(self):
        for worker, hold, sandbox in self.some(self.holds):
            terms = {"saved": self.save(worker, hold, sandbox), "resume": self.choose([1, 1, 0])}
            for _ in range(2):
                self.ledger.sessions.release(hold.job.session, hold.token, **terms)

    def crash(self):
        for _, hold, _ in self.some(self.holds):
            self.ledger.sessions.lose(hold.job.session, "it died", token=hold.token)

    def let_time_pass(self):
        self.clock.advance(self.choose([20] * 5 + [LEASE / 2 + 1] * 2))
        for worker in self.choose([self.workers, self.workers, self.workers[:1], []]):
            held = [hold for by, hold, _ in self.holds if by is worker]
            worker.beat(
                *self.choose([held, held + [c for c, by, *_ in self.claims if by is worker]])
            )
        self.ledger.reaper.reap()

    def cancel(self):
        for job_id in self.some(self.jobs):
            self.ledger.admin.cancel(job_id)

    def close(self):
        for session in self.some(self.live()):
            self.ledger.sessions.close(session)

    def leave(self):
        self.ledger.claims.leave(self.choose(self.workers).info)

    def check(self):
        stored = self.redis.mget(["none", *(f"goldcage:job:{each}" for each in self.jobs)])
        jobs = {job["id"]: job for job in map(json.loads, stored[1:])}
        for job_id, job in jobs.items():
            if job_id in self.finals or "finished" in job:
                assert self.finals.setdefault(job_id, job["state"]) == job["state"]
                assert all("ended" in each for each in job["attempts"])
        for session_id, steps in self.sent.items():
            session = self.record("session", session_id)
            if session.get("durable") and session["state"] == "lost":
                assert "could not be opened" in session["why"]
            if session["state"] != "open":
                continue
            own = [job for job in jobs.values() if job["session"] == session_id]
            own = [job for job in own if "finished" not in job]
            assert session["unfinished"] == sum(job.get("op") != "start" for job in own)
            if session.get("paused"):
                assert "token" not in session
                assert all(job["held"] and "token" not in job for job in own)
                assert session.get("resuming") or all(job["carried"] for job in own)
                assert session.get("resuming") or not session["unfinished"]
            if session.get("durable") or session.get("paused"):
                succeeded = [each for each in steps if self.finals.get(each) == "succeeded"]
                assert self.states[session["saved"]].applied == succeeded
                self.seen["recoveries"] |= session.get("recoveries", 0)


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("seed", range(scaled(4)))
def test_a_saved_state_has_each_acknowledged_step_once(savers, redis_server, clock, seed):
    fleet = Fleet(savers, redis_server.client, clock, seed)
    for step in random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=400):
        getattr(fleet, step)()
        fleet.check()
    assert "succeeded" in fleet.finals.values()
    assert fleet.seen.total()

    # With every worker gone, each session and job still ends, and in time Redis is empty.
    for _ in range(4):
        clock.advance(31 * DAY)
        fleet.ledger.reaper.reap()
    for worker in savers:
        fleet.ledger.claims.leave(worker.info)
    assert [each for each in leftovers(redis_server.client) if each != "sweep"] == []
