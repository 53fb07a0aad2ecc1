"""Drives sessions in seeded random orders on real Redis, and checks the promises each step."""

import json
import random
from contextlib import suppress

import pytest

from goldcage import Action, Risk, SessionEnded, Status
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Report
from tests.core.ledger.test_state_machine import KEEP, leftovers
from tests.support.by_hand import LEASE, Holder

STEPS = 300
WEIGHTS = {
    "ask": 1,
    "step": 6,
    "serve_soundly": 5,
    "fetch": 7,
    "begin": 2,
    "finish": 9,
    "let_time_pass": 4,
    "cancel": 1,
    "close": 0.5,
    "leave": 0.2,
    "pause": 0.5,
}


class Fleet:
    """Two workers and some callers that misbehave, and a model of what they may see."""

    def __init__(self, ledger, redis, clock, seed):
        self.ledger, self.redis, self.clock = ledger, redis, clock
        self.workers = [Holder(ledger, name) for name in ("one", "two")]
        self.choose = random.Random(seed).choice
        self.sessions, self.jobs, self.claims = {}, [], []
        self.begun, self.finals, self.ended = set(), {}, {}

    def recent(self, items, count=2):
        return [self.choose(list(items)[-count:])] if items else []

    def mostly(self, items, alive):
        """One that is alive as a rule, so that runs get far; at times one that is long over."""
        living = [each for each in items if alive(each)]
        return self.recent(self.choose([living] * 5 + [items]), 3)

    def record(self, kind, name):
        return json.loads(self.redis.get(f"goldcage:{kind}:{name}"))

    def ask(self):
        options = {"idle": self.choose([100, 5000]), "lifetime": self.choose([300, 5000, 5000])}
        options["idle"] = min(options.values())
        session = self.workers[0].ask(self.choose("ab"), **options)
        assert self.workers[0].ask(id=session, **options) == session
        self.sessions[session] = []
        self.jobs.append(session)

    def step(self):
        for session in self.mostly(self.sessions, lambda each: each not in self.ended):
            action = Action.shell(
                "true",
                retries=self.choose([0, 0, 1]),
                delay=self.choose([0, 0, 0, 0, 20]),
                queue_timeout=self.choose([None, None, None, 50]),
            )
            with suppress(SessionEnded):
                step = self.workers[0].step(session, action)
                assert session not in self.ended
                assert self.workers[0].step(session, action, id=step) == step
                self.sessions[session].append(step)
                self.jobs.append(step)

    def serve_soundly(self):
        for worker in self.workers:
            for hand in (worker, worker.steps):
                if (job_id := hand.fetch()) and isinstance(claim := hand.claim(job_id), Claim):
                    self.claims.append(claim)
                    self.try_begin(claim)
                    if claim.token in self.begun:
                        hand.finish(claim)
                    self.check()

    def fetch(self):
        worker = self.choose(self.workers)
        for hand in (worker, worker.steps):
            job_id, steps = hand.fetch(), self.choose([0, 1, 2, 2, 2, 2, 2])
            room = self.choose([True] * 5 + [False])
            if job_id and steps and isinstance(claim := hand.claim(job_id, sessions=room), Claim):
                self.claims.append(claim)
                if steps == 2:
                    self.try_begin(claim)

    def begin(self):
        for claim in self.recent(self.claims):
            self.try_begin(claim)

    def try_begin(self, claim):
        if claim.begin(repeatable=True) != "ok":
            return
        self.begun.add(claim.token)
        job, session = claim.job, self.record("session", claim.job.session)
        assert "ended" not in session
        if job.op != "open":
            assert job.attempts[-1].worker == session["worker"]
            order = self.sessions[job.session]
            assert all(each in self.finals for each in order[: order.index(job.id)])
            assert not any(each.began and each.ending == "lost" for each in job.attempts[:-1])

    def finish(self):
        for claim in self.mostly(self.claims, lambda each: each.job.id not in self.finals):
            began = claim.token in self.begun
            usual = ["succeeded"] * 8 + ["failed", "timed_out", "lost"]
            ending, fatal = self.choose(usual) if began else "error", self.choose(range(20)) == 0
            with suppress(Superseded):
                terms = {"began": began, "ends_session": "it died" if fatal else None}
                state = claim.finish(Status(ending), Report(), **terms)
                assert claim.finish(Status(ending), Report(), **terms) == state

    def let_time_pass(self):
        self.clock.advance(self.choose([6, 6, 30, 30, 70] * 3 + [LEASE + 1]))
        for worker in self.workers:
            own = [each for each in self.claims if each.job.attempts[-1].worker == worker.info.id]
            verdicts = worker.beat(*own)
            for each in own:
                assert verdicts[each.token] != "ok" or each.job.session not in self.ended
        if self.choose([True, True, False]):
            self.ledger.reaper.reap()

    def cancel(self):
        for job_id in self.recent(self.jobs, 4):
            assert self.ledger.admin.cancel(job_id) != "queued"

    def close(self):
        for session in self.recent(self.sessions, 3):
            assert not self.ledger.sessions.close(session).live

    def leave(self):
        self.ledger.claims.leave(self.choose(self.workers).info)

    def pause(self):
        self.ledger.admin.pause(Risk.MEDIUM, self.choose([True, False, False, False]))

    def check(self):
        stored = self.redis.mget(["none", *(f"goldcage:job:{each}" for each in self.jobs)])
        jobs = {job["id"]: job for job in map(json.loads, stored[1:])}
        for job_id, job in jobs.items():
            ending = job["state"], job.get("finished"), len(job["attempts"])
            if job_id in self.finals or "finished" in job:
                assert self.finals.setdefault(job_id, ending) == ending
            if job["state"] in ("error", "expired"):
                assert not any("began" in each for each in job["attempts"])

        opened = 0
        for session_id, steps in self.sessions.items():
            session = self.record("session", session_id)
            unfinished = [jobs[each] for each in steps if each not in self.finals]
            released = [job["id"] for job in unfinished if not job.get("held")]
            if session_id in self.ended or "ended" in session:
                ending = session["state"], session["ended"]
                assert self.ended.setdefault(session_id, ending) == ending
                assert all(job["state"] == "running" and job["cancel"] for job in unfinished)
            else:
                is_open = session["state"] == "open"
                assert released == [job["id"] for job in unfinished[:is_open]]
                assert session["unfinished"] == len(unfinished)
                assert (session_id in self.finals) == is_open
                opened += is_open

        _, medium, _ = self.ledger.admin.overview().queues
        unfinished = jobs.keys() - self.finals.keys()
        assert (medium.sessions, medium.steps) == (opened, len(unfinished - self.sessions.keys()))
        assert sum(self.redis.scard(f"goldcage:unfinished:{each}") for each in "ab") == len(
            unfinished
        )


@pytest.mark.usefixtures("repeatable")
@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_events_keeps_the_promises(ledger, redis_server, clock, seed):
    fleet = Fleet(ledger, redis_server.client, clock, seed)
    for step in random.Random(seed).choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        getattr(fleet, step)()
        fleet.check()
    assert any(claim.job.op is None and claim.token in fleet.begun for claim in fleet.claims)

    # With every worker gone, each session and job still ends, and in time Redis is empty.
    ledger.admin.pause(Risk.MEDIUM, False)
    for worker in fleet.workers:
        worker.beat()
    for _ in range(2):
        clock.advance(KEEP)
        ledger.reaper.reap()
    assert leftovers(redis_server.client) == []
    totals = redis_server.client.hvals("goldcage:totals")
    assert sum(map(int, totals)) == len(fleet.jobs)
