"""Refusals and deletions, on their way through Redis to a worker's log."""

import errno
import json
import os
from collections import Counter
from contextlib import suppress

import pytest

from goldcage import Action, Client, GoldcageError, InvalidAction, Overloaded
from goldcage_core.audit import AuditLog
from goldcage_core.config.settings import Settings
from goldcage_core.errors import QuotaExceeded
from goldcage_core.ledger import Ledger
from goldcage_infra.cli.views import audit_report
from goldcage_workers.attempts.courier import Courier
from tests.core.audit.support import entries, lines
from tests.support.proxy import Proxy
from tests.support.waiting import until
from tests.system.faults.support import call_of

POLICY = """
[tenants.default]
max_jobs = 1
[[rules]]
text = ["forbidden"]
deny = true
"""
FULL = Overloaded("the queue is full")


@pytest.fixture
def log(tmp_path):
    with AuditLog(Settings(home=tmp_path), "worker") as opened:
        yield opened


def carried(home):
    return [each for each in entries(home) if "serial" in each]


def drain(ledger, log):
    courier = Courier(ledger, log, "worker")
    while courier.carry():
        pass


def test_refusals_and_deletions_are_recorded_without_the_callers_text(
    redis_server, ledger, hand, log, tmp_path, monkeypatch
):
    (tmp_path / "policy.toml").write_text(POLICY)
    monkeypatch.setenv("GOLDCAGE_POLICY", str(tmp_path / "policy.toml"))
    with Client(redis_server.url) as cage:
        job = cage.submit(Action.shell("true"))
        for error, refused in [
            (QuotaExceeded, lambda: cage.submit(Action.shell("s3cret"))),
            (InvalidAction, lambda: cage.submit(Action.shell("forbidden s3cret"))),
            (InvalidAction, lambda: cage.session(profile="s3cret")),
        ]:
            with pytest.raises(error):
                refused()
        (denied,) = cage.map([Action.shell("true", profile="s3cret")])
        assert denied.status == "denied"
    hand.echo()
    ledger.admin.delete(job.id)

    drain(ledger, log)

    refusals = [each for each in carried(tmp_path) if each["event"] == "refused"]
    assert [each["refusal"] for each in refusals] == ["quota", "policy", "policy", "policy"]
    assert refusals[1]["reason"].startswith("denied by rule")
    assert refusals[2]["reason"] == "its profile is not allowed"
    (deletion,) = [each for each in carried(tmp_path) if each["event"] == "deleted"]
    assert (deletion["job_id"], deletion["tenant"]) == (job.id, "default")
    assert "s3cret" not in json.dumps(entries(tmp_path))
    text = "\n".join(audit_report.as_text(audit_report.gather(None, lines(tmp_path), None)))
    assert "Refused at submission: 3 policy, 1 quota" in text
    assert "Deletions: 1" in text


def test_a_flood_of_refusals_is_counted_and_hides_no_other_tenants(ledger, log, tmp_path):
    ledger.audit.refused([("loud", FULL)] * 5000 + [("quiet", FULL)])
    drain(ledger, log)

    found = carried(tmp_path)
    assert Counter((each["tenant"], each["event"], each.get("count")) for each in found) == {
        ("loud", "refused", None): 100,
        ("loud", "omitted", 4900): 1,
        ("quiet", "refused", None): 1,
    }
    assert "quiet" in [each["tenant"] for each in found[:30]]


def test_a_full_queue_takes_only_from_tenants_with_few_waiting(ledger, hand, redis_server):
    def delete(tenant):
        job = hand.submit(Action.shell("true"), tenant)
        ledger.admin.cancel(job)
        ledger.admin.delete(job)

    for _ in range(100):
        delete("loud")
    redis_server.client.hset("goldcage:audit:state", "waiting", 10_000)
    delete("loud")
    delete("quiet")

    events = ledger.audit.take("worker", None).events
    assert Counter((each.tenant, each.event, each.of, each.count) for each in events) == {
        ("loud", "deleted", None, None): 100,
        ("loud", "omitted", "deleted", 1): 1,
        ("quiet", "deleted", None, None): 1,
    }


def test_a_line_that_has_only_a_count_is_taken(ledger, redis_server):
    redis_server.client.zadd("goldcage:audit:lines", {"refused:loud": 0})
    redis_server.client.hset("goldcage:audit:omitted", "refused:loud", 1)
    (event,) = ledger.audit.take("worker", None).events
    assert (event.event, event.count) == ("omitted", 1)


def test_lost_replies_neither_lose_an_event_nor_repeat_one(redis_server, log, tmp_path):
    with Proxy(redis_server.port) as proxy, Ledger(Settings.load(redis_url=proxy.url)) as ledger:
        traps = [proxy.drop_reply(call_of("audit_take", redis_server)) for _ in range(3)]
        courier = Courier(ledger, log, "worker")
        for _ in range(2):
            ledger.connection.script(
                "refused", call="one call", events=[{"event": "refused", "tenant": "a"}]
            )

        def emptied():
            with suppress(GoldcageError):
                return not courier.carry()

        until(emptied, "the queue to be empty")
    assert all(trap.sprung.is_set() for trap in traps)
    assert len(carried(tmp_path)) == 1


def test_what_a_dead_worker_took_goes_to_another(ledger, clock):
    ledger.audit.refused([("a", FULL)])
    taken = ledger.audit.take("dead", None)
    clock.advance(-600)  # So that no stall of this test can end the loan.
    assert ledger.audit.take("other", None) is None
    clock.advance(631)
    assert ledger.audit.take("other", None) == taken


def test_a_log_that_fails_halfway_goes_on_where_it_was(ledger, log, tmp_path, monkeypatch):
    ledger.audit.refused([(name, FULL) for name in "abc"])
    record, faults = log.record, [GoldcageError("the disk is full")]

    def unlucky(entry):
        if entry.tenant == "b" and faults:
            raise faults.pop()
        record(entry)

    monkeypatch.setattr(log, "record", unlucky)
    courier = Courier(ledger, log, "worker")
    with pytest.raises(GoldcageError, match="full"):
        courier.carry()
    assert (courier.carry(), courier.carry()) == (True, False)
    assert [each["tenant"] for each in carried(tmp_path)] == ["a", "b", "c"]


def test_a_worker_whose_log_stays_broken_lets_its_events_go_to_another(
    ledger, log, clock, monkeypatch
):
    ledger.audit.refused([("a", FULL)])
    courier = Courier(ledger, log, "worker")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", full)
        for _ in range(2):
            with pytest.raises(GoldcageError, match="No space"):
                courier.carry()
            clock.advance(20)
    assert [each.tenant for each in ledger.audit.take("other", None).events] == ["a"]


def test_a_refusal_needs_no_redis(cage, redis_server):
    redis_server.kill()
    with pytest.raises(InvalidAction):
        cage.submit(Action.shell("true", profile="unknown"))
