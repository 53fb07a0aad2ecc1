"""The ledger's counts of usage, with a worker played by hand."""

from datetime import timedelta

import pytest

from goldcage import Action, InvalidAction, JobNotFound, Usage
from goldcage_core.contract.usage_report import KEPT_DAYS, UsageFigures, UsageRow
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Used
from tests.support.by_hand import LEASE, Hand, Holder
from tests.support.usage import summed

DAY = 86400
TRUE = Action.shell("true")
LITTLE = Used(cpu_us=250_000, memory_mb_ms=512_000, egress_bytes=10, stored_bytes=3)
MORE = Used(cpu_us=1_000_001, memory_mb_ms=2_048_000, egress_bytes=70, peak_bytes=9, stored_bytes=3)


@pytest.fixture(autouse=True)
def at_noon(clock, redis_server):
    clock.advance(DAY + DAY // 2 - redis_server.client.time()[0] % DAY)


def beat(hand, claim, used):
    claims, totals = {claim.token: claim.job.id}, {claim.token: used}
    hand.heartbeat.beat(hand.info, claims, lease=LEASE, used=totals)


def total(ledger, **asked):
    return ledger.usage.report(**asked).total


def lose(hand, clock):
    clock.advance(LEASE + 1)
    hand.ledger.reaper.reap()


def test_totals_that_are_repeated_or_overtaken_count_once(hand, ledger):
    job, inputs = hand.submit(TRUE), total(ledger)
    claim = hand.begin()
    for used in (LITTLE, LITTLE, MORE, LITTLE):
        beat(hand, claim, used)
    for _ in range(2):
        hand.finish(claim, used=MORE)
    beat(hand, claim, MORE)

    (attempt,) = hand.result(job).attempts
    assert attempt.usage == Usage(
        cpu_seconds=1.000001,
        peak_memory_bytes=9,
        memory_mb_seconds=2048,
        egress_bytes=70,
        stored_bytes=3,
    )
    assert summed(total(ledger)) == summed(inputs, attempt.usage)
    assert (total(ledger).jobs, total(ledger).attempts) == (1, 1)


def test_a_lost_attempt_counts_as_far_as_its_last_heartbeat(hand, ledger, clock):
    job, inputs = hand.submit(TRUE), total(ledger)
    beat(hand, hand.begin(), LITTLE)
    lose(hand, clock)
    hand.finish(hand.begin(), used=MORE)

    assert [each.usage for each in hand.result(job).attempts] == [LITTLE.usage(), MORE.usage()]
    assert summed(total(ledger)) == summed(inputs, LITTLE.usage(), MORE.usage())
    assert (total(ledger).jobs, total(ledger).attempts) == (1, 2)
    (event,) = ledger.audit.take("worker", None).events
    assert (event.event, event.job_id, event.attempt, event.used) == ("unreported", job, 1, LITTLE)


@pytest.mark.parametrize("in_time", [True, False])
def test_a_superseded_attempts_report_counts_unless_the_result_is_final(
    hand, ledger, clock, in_time
):
    job, inputs = hand.submit(TRUE), total(ledger)
    beat(hand, first := hand.begin(), LITTLE)
    lose(hand, clock)
    second = hand.begin()
    if not in_time:
        hand.finish(second)
    for _ in range(2):
        with pytest.raises(Superseded):
            hand.finish(first, used=MORE)
    hand.finish(second)

    counted = (MORE if in_time else LITTLE).usage()
    assert hand.result(job).attempts[0].usage == counted
    assert summed(total(ledger)) == summed(inputs, counted)


def test_a_session_counts_while_it_lives_and_once_more_after_its_close(ledger):
    holder = Holder(ledger)
    claim = holder.open()
    inputs, last = total(ledger), Used(cpu_us=7, session_ms=9000)
    for _ in range(2):
        beat(holder, claim, Used(session_ms=4000))
    assert total(ledger).session_seconds == 4

    ledger.sessions.close(claim.job.id)
    for _ in range(2):
        assert ledger.sessions.lose(claim.job.id, "", used=last).usage == last.usage()
    assert summed(total(ledger)) == summed(inputs, last.usage())
    assert ledger.audit.take("worker", None) is None


def test_the_figures_of_a_dead_workers_session_go_to_the_audit_log(ledger, clock):
    holder = Holder(ledger)
    beat(holder, claim := holder.open(idle=3600), LITTLE)
    lose(holder, clock)
    (event,) = ledger.audit.take("worker", None).events
    assert (event.event, event.session, event.used) == ("unreported", claim.job.id, LITTLE)


def test_rows_go_by_tenant_day_and_risk(hand, ledger, clock):
    hand.submit(TRUE, "a")
    beat(hand, claim := hand.begin(), LITTLE)
    first = ledger.usage.report().until
    clock.outage(DAY)
    hand.finish(claim, used=MORE)
    hand.submit(Action.shell("true", risk="high"), "b")
    Hand(ledger).submit(TRUE, "b")

    def rows(**asked):
        found = ledger.usage.report(**asked).rows
        return [(row.tenant, row.day, row.risk, row.jobs, row.cpu_seconds) for row in found]

    second = first + timedelta(1)
    assert rows() == [
        ("a", first, "medium", 1, 0.25),
        ("a", second, "medium", 0, 0.750001),
        ("b", second, "high", 1, 0),
        ("b", second, "medium", 1, 0),
    ]
    assert rows(by=["tenant"]) == [("a", None, None, 1, 1.000001), ("b", None, None, 2, 0)]
    assert rows(tenant="a", since=second) == rows()[1:2]
    assert rows(until=first) == rows()[:1]
    with pytest.raises(InvalidAction, match="swap"):
        rows(since=second, until=first)


def test_counts_outlast_keep_and_end_with_their_own_time(hand, ledger, clock, redis_server):
    job = hand.submit(Action.shell("true", keep=1))
    hand.finish(hand.begin(), used=MORE)
    counted = ledger.usage.report()

    clock.advance((KEPT_DAYS - 1) * DAY)
    with pytest.raises(JobNotFound):
        hand.state(job)
    assert total(ledger, since=counted.since) == counted.total
    clock.advance(DAY)
    assert total(ledger, since=counted.since) == UsageFigures()
    days = {
        round(redis_server.client.ttl(name) / DAY) for name in redis_server.client.keys("*usage*")
    }
    assert days == {KEPT_DAYS}


def test_counts_of_version_1_are_read_over_several_pages(ledger, redis_server):
    today = redis_server.client.time()[0] // DAY
    with redis_server.client.pipeline() as steps:
        for day in range(today - 2, today + 1):
            for number in range(300):
                counts = {"low:cpu_us": 1, ":stored_bytes": 10**15, "low:of_a_later_release": 1}
                steps.sadd(f"goldcage:usage:v1:{day}", f"t{number}")
                steps.hset(f"goldcage:usage:v1:{day}:t{number}", mapping=counts)
        steps.execute()
    assert ledger.usage.report(by=["risk"]).rows == [
        UsageRow(stored_bytes=900 * 10**15),
        UsageRow(risk="low", cpu_seconds=0.0009),
    ]
