"""Quotas, and lists that keep to one tenant."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client, InvalidAction, Overloaded
from goldcage_core.contract.ids import new_id
from goldcage_core.ledger import paging
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.policy import Policy
from tests.support.by_hand import LEASE, Holder
from tests.support.waiting import until

POLICY = Policy.model_validate(
    {"tenants": {"*": {"max_jobs": 3, "max_sessions": 1}, "none": {"max_sessions": 0}}}
)


def submit(ledger, tenant, job_id=None, **options):
    action, submission = (
        Action.shell("true", **options),
        Submission(id=job_id or new_id(), tenant=tenant, lane="x"),
    )
    return ledger.submit(action, POLICY.decide(action, tenant=tenant), submission).id


def test_racing_submits_get_exactly_the_quota(ledger):
    with ThreadPoolExecutor(8) as threads:
        sent = [threads.submit(submit, ledger, tenant) for tenant in "ab" * 12]
    refusals = [each.exception() for each in sent if each.exception()]
    assert [len(list(ledger.admin.jobs(tenant=tenant))) for tenant in "ab"] == [3, 3]
    assert len(refusals) == 18
    assert all(isinstance(each, Overloaded) and each.retryable for each in refusals)


def test_a_repeat_is_not_refused_and_any_ending_makes_room(ledger, hand):
    first, keyed, last = submit(ledger, "a"), submit(ledger, "a", key="k"), submit(ledger, "a")
    assert (submit(ledger, "a", first), submit(ledger, "a", key="k")) == (first, keyed)
    running = hand.begin()
    with pytest.raises(Overloaded, match="tenant 'a' has the 3 unfinished jobs"):
        submit(ledger, "a")
    hand.finish(running)
    ledger.admin.cancel(last)
    assert submit(ledger, "a") != submit(ledger, "a")


def test_a_session_counts_until_it_ends_reaped_or_not(ledger, clock):
    holder = Holder(ledger, policy=POLICY)
    holder.open("a")
    with pytest.raises(Overloaded, match="tenant 'a' has the 1 open"):
        holder.ask("a")
    assert holder.ask("b")
    clock.advance(LEASE + 1)
    assert holder.ask("a")
    with pytest.raises(InvalidAction, match="allows tenant 'none' no sessions"):
        holder.ask("none")


def test_steps_count_as_jobs(ledger):
    holder = Holder(ledger, policy=POLICY)
    session = holder.open("a").job.id
    for _ in range(3):
        holder.step(session, Action.shell("true"))
    with pytest.raises(Overloaded, match="3 unfinished jobs"):
        holder.step(session, Action.shell("true"))


@pytest.mark.parametrize(
    ("limit", "scan", "rounds"), [(1, 3, 1), (4, 3, 2), (4, 4, 9), (50, 99, 9)]
)
def test_pages_give_each_match_once_while_jobs_arrive(
    ledger, hand, monkeypatch, limit, scan, rounds
):
    monkeypatch.setattr(paging, "SCAN", scan)
    monkeypatch.setattr(paging, "ROUNDS", rounds)

    def add(number):
        return hand.submit(Action.shell("true", labels={"n": number % 3}), "ab"[number % 2])

    made = [add(number) for number in range(48)]
    for wanted, expected in (
        ({"tenant": "a", "labels": ["n=0"], "status": "queued"}, made[::6]),
        ({"tenant": "b"}, made[1::2]),
    ):
        page = ledger.admin.page(limit=limit, **wanted)
        found = page.items
        while page.next:
            add(0)
            page = ledger.admin.page(limit=limit, before=page.next, **wanted)
            assert len(page.items) <= limit
            found += page.items
        assert [job.id for job in found] == expected[::-1]


def test_a_list_keeps_to_its_session_and_its_tenant(ledger, holder):
    session = holder.open("a").job.id
    step = holder.step(session, Action.shell("true"))
    holder.submit(Action.shell("true"), "a")
    assert [job.id for job in ledger.admin.jobs(session=session)] == [step, session]
    assert ledger.admin.page(session=session, tenant="b").items == []
    assert ledger.admin.page(tenant="").items == []


@pytest.mark.parametrize("given", [{"before": "-inf"}, {"before": ""}, {"limit": 0}])
def test_a_bad_cursor_or_limit_is_refused(ledger, given):
    with pytest.raises(InvalidAction, match=r"^(cursor|limit): "):
        ledger.admin.page(**given)


def test_a_map_larger_than_the_quota_waits_and_finishes(redis_server, hand, tmp_path, monkeypatch):
    (policy := tmp_path / "policy.toml").write_text('[tenants."*"]\nmax_jobs = 3')
    monkeypatch.setenv("GOLDCAGE_POLICY", str(policy))
    hand.beat()
    with Client(redis_server.url) as cage, ThreadPoolExecutor(1) as thread:
        results = thread.submit(list, cage.map([Action.shell(name) for name in "abcde"], wait=60))
        until(lambda: hand.ledger.admin.page().items, "the first jobs")
        for _ in range(5):
            assert len(hand.ledger.admin.page(status="queued").items) <= 3
            hand.echo()
        assert [result.stdout_text for result in results.result()] == list("abcde")
