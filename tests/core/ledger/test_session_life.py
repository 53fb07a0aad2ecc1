"""How a session opens and ends, and what its end does to its steps."""

import json

import pytest

from goldcage import Action, GoldcageError, Risk, SessionEnded, SessionNotFound, Status
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Report
from tests.support.by_hand import LEASE, Holder
from tests.support.waiting import until

STEP = Action.shell("true")


def ending(holder, job_id):
    result = holder.result(job_id)
    return result.status, result.error


def figures(ledger):
    (queue,) = (each for each in ledger.admin.overview().queues if each.risk == "medium")
    return queue.queued, queue.running, queue.sessions, queue.steps


def test_with_no_pool_it_waits_says_why_and_takes_nothing_weaker(holder, ledger):
    holder.beat()
    session = holder.ask(risk="high")
    assert holder.fetch() is None
    assert ledger.sessions.get(session).state == "opening"
    assert "no worker serves high risk" in ledger.results.standing(session).waiting_for()


def test_an_opening_is_tried_again_and_only_the_last_attempt_holds_it(holder, ledger, clock):
    session, first = holder.ask(profile="online"), holder.begin()
    clock.advance(LEASE + 1)
    ledger.reaper.reap()
    other = Holder(ledger, "other")
    other.finish(second := other.begin())
    with pytest.raises(Superseded):
        holder.finish(first)
    assert ledger.sessions.get(session).worker == "other"
    assert (holder.beat(first), other.beat(second)) == (
        {first.token: "stale"},
        {second.token: "ok"},
    )


def test_a_session_that_is_sent_up_takes_its_early_steps_along(holder, ledger):
    session = holder.ask()
    step = holder.step(session, STEP)
    up = (Risk.HIGH, "high")
    holder.take().finish(Status.DENIED, Report(), began=False, error="raised", move=up)
    strong = Holder(ledger, "strong", "high")
    strong.finish(strong.begin())
    strong.steps.echo()
    assert ledger.sessions.get(session).risk == holder.result(step).risk == "high"


def test_a_refused_opening_ends_it_with_the_cause(holder, ledger):
    session = holder.ask()
    step = holder.step(session, STEP)
    holder.take().finish(Status.DENIED, Report(), began=False, error="denied by rule 1")
    assert ending(holder, step) == (
        "error",
        "its session was lost: it could not be opened: denied by rule 1",
    )
    with pytest.raises(SessionEnded, match="denied by rule 1"):
        ledger.sessions.get(session).info().check()


def test_closed_while_it_opens_it_never_opens(holder, ledger):
    session, claim = holder.ask(), holder.begin()
    ledger.sessions.close(session)
    assert holder.finish(claim) == "cancelled"
    assert holder.beat(claim) == {claim.token: "stale"}
    assert ledger.sessions.get(session).state == "closed"


def test_closing_ends_every_step_and_wakes_the_worker(holder, ledger, redis_server):
    opening = holder.open()
    session = opening.job.id
    running, queued = holder.step(session, STEP), holder.step(session, STEP)
    claim = holder.steps.begin()
    with redis_server.client.pubsub() as channel:
        channel.subscribe("goldcage:wake:hand")
        until(channel.get_message, "the subscription")
        assert ledger.sessions.close(session) == ledger.sessions.close(session)
        until(lambda: (channel.get_message() or {}).get("data") == session.encode(), "a wake-up")
    assert holder.beat(opening, claim) == {opening.token: "stale", claim.token: "cancelled"}
    holder.finish(claim, "lost", stdout=b"so far")
    closed = ("cancelled", "its session was closed")
    assert ending(holder, running) == ending(holder, queued) == closed
    assert holder.result(running).stdout == b"so far"
    with pytest.raises(SessionEnded) as raised:
        holder.step(session, STEP)
    assert (raised.value.reason, raised.value.session_id) == ("closed", session)


@pytest.mark.parametrize("reaper", [True, False])
def test_a_dead_workers_steps_are_never_run_again(holder, ledger, clock, reaper):
    session = holder.open().job.id
    running = holder.step(session, Action.shell("true", retries=5))
    queued = holder.step(session, STEP)
    holder.steps.begin()
    clock.advance(LEASE + 1)
    if reaper:
        ledger.reaper.reap()
    why = "its session was lost: its worker stopped renewing its lease"
    assert [ending(holder, running), ending(holder, queued)] == [("lost", why), ("error", why)]
    assert holder.steps.fetch() is None
    assert ledger.admin.overview().dead_letters == 0
    with pytest.raises(SessionEnded, match="stopped renewing") as raised:
        holder.step(session, STEP)
    assert raised.value.reason == "lost"


def test_a_late_heartbeat_cannot_bring_it_back(holder, clock):
    opening = holder.open()
    clock.advance(LEASE + 1)
    assert holder.beat(opening) == {opening.token: "stale"}


def test_a_step_that_is_lost_takes_the_session_with_it(holder, ledger):
    session = holder.open().job.id
    holder.step(session, STEP)
    after = holder.step(session, STEP)
    assert holder.finish(holder.steps.begin(), "lost") == "lost"
    assert (ledger.sessions.get(session).state, holder.state(after)) == ("lost", "error")


def test_a_step_that_costs_the_sandbox_keeps_its_own_status(holder):
    session = holder.open().job.id
    greedy = holder.step(session, Action.shell("true", retries=1))
    after = holder.step(session, STEP)
    claim = holder.steps.begin()
    claim.finish(Status.OUT_OF_MEMORY, Report(), began=True, ends_session="it ran out of memory")
    why = "its session was lost: it ran out of memory"
    assert [ending(holder, greedy), ending(holder, after)] == [
        ("out_of_memory", why),
        ("error", why),
    ]


def test_a_worker_that_leaves_loses_only_its_own(holder, ledger):
    mine, theirs = holder.open().job.id, Holder(ledger, "other").open().job.id
    ledger.claims.leave(holder.info)
    assert ledger.sessions.get(mine).why == "its worker was shut down"
    assert ledger.sessions.get(theirs).state == "open"


def test_it_is_idle_only_while_it_has_no_step(holder, ledger, clock):
    session = holder.open(idle=100).job.id
    holder.step(session, STEP)
    clock.advance(200)
    holder.steps.echo()
    clock.advance(70)
    assert ledger.sessions.get(session).state == "open"
    clock.advance(31)
    with pytest.raises(SessionEnded, match="expired: it was idle for 100 s"):
        holder.step(session, STEP)


@pytest.mark.parametrize(("asked", "workers"), [(100, None), (300, 100)])
def test_its_lifetime_stops_even_a_running_step(holder, ledger, clock, asked, workers):
    session = holder.ask(lifetime=asked)
    holder.begin().finish(Status.SUCCEEDED, Report(), began=True, lifetime=workers)
    running, queued = holder.step(session, STEP), holder.step(session, STEP)
    claim = holder.steps.begin()
    clock.advance(101)
    ledger.reaper.reap()
    assert holder.beat(claim) == {claim.token: "cancelled"}
    holder.finish(claim, "cancelled")
    why = "its session expired: it reached its lifetime of 100 s"
    assert [ending(holder, running), ending(holder, queued)] == [
        ("timed_out", why),
        ("expired", why),
    ]


def test_a_claimed_step_does_not_begin_after_the_end(holder, clock):
    holder.step(holder.open(lifetime=100).job.id, STEP)
    claim = holder.steps.take()
    clock.advance(101)
    assert claim.begin(repeatable=False) == "cancelled"


def test_it_counts_as_backlog_and_then_as_one_running_job(holder, ledger):
    session = holder.ask()
    assert holder.claim(holder.fetch(), sessions=False) == "no_sessions"
    assert figures(ledger) == (1, 0, 0, 0)
    holder.beat()
    assert "all the sessions that they may" in ledger.results.standing(session).waiting_for()
    until(lambda: ledger.reaper.reap()["due"], "the opening to be offered again")
    holder.finish(holder.begin())
    for _ in range(3):
        holder.step(session, STEP)
    holder.steps.begin()
    assert figures(ledger) == (0, 1, 1, 3)


def test_a_repeated_opening_makes_one_session_even_once_its_job_is_gone(holder, redis_server):
    opening = holder.open(key="mine")
    session = opening.job.id
    assert holder.ask(key="mine") == session
    holder.ledger.admin.delete(session)
    redis_server.client.delete(f"goldcage:gone:{session}")
    assert holder.ask(id=session) == session
    assert (holder.fetch(), holder.beat(opening)) == (None, {opening.token: "ok"})


def test_another_tenant_can_neither_see_nor_touch_it(holder, ledger):
    session = holder.open("ours").job.id
    for call in (ledger.sessions.get, ledger.sessions.close):
        for tenant in ("theirs", ""):
            with pytest.raises(SessionNotFound):
                call(session, tenant)
    with pytest.raises(SessionNotFound):
        holder.step(session, STEP, tenant="theirs")
    assert ledger.sessions.page(tenant="theirs").items == []
    assert [each.state for each in ledger.sessions.page(tenant="ours").items] == ["open"]


def test_an_id_cannot_name_some_other_key(holder, ledger):
    session = holder.open().job.id
    holder.step(session, STEP)
    with pytest.raises(SessionNotFound):
        ledger.sessions.get(f"{session}:steps")


def test_a_record_from_a_later_format_is_refused_by_name(holder, ledger, redis_server):
    session, redis = holder.open().job.id, redis_server.client
    name = f"goldcage:session:{session}"
    redis.set(name, json.dumps(json.loads(redis.get(name)) | {"version": 2}))
    with pytest.raises(GoldcageError, match="newer Goldcage"):
        ledger.sessions.get(session)
