"""Clients read what a later release reports: its fields, statuses and states."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from goldcage import (
    Action,
    Client,
    EgressDecision,
    FileInfo,
    GoldcageError,
    InvalidAction,
    Risk,
    SessionEnded,
    Status,
    WaitTimeout,
)
from goldcage._backends.http import backend
from goldcage_core.contract import tolerance
from goldcage_core.ledger.content.log import entry
from goldcage_core.ledger.records import Report
from tests.client.later_gateway import LaterGateway
from tests.support.by_hand import Holder
from tests.support.doors import Door
from tests.support.waiting import WAIT

EGRESS = [EgressDecision(host="a.example", port=443, allowed=False, reason="unlisted")]
MORE = {"later": {"a": [1]}}


@pytest.fixture
def rewrite(redis_server):
    """Changes a stored record, as a later release's scripts might have."""

    def change(what, id, **fields):
        name = f"goldcage:{what}:{id}"
        record = json.loads(redis_server.client.get(name)) | fields | MORE
        for attempt in record.get("attempts") or ():
            attempt |= {"ending": record["state"]} | MORE
        redis_server.client.set(name, json.dumps(record))

    return change


@pytest.fixture
def gateway(redis_server):
    with Door(redis_server.url, "http") as door:
        yield door.served


@pytest.fixture
def behind(gateway):
    """A client of a later release's gateway."""
    with LaterGateway(gateway.port) as later, Client(later.url, key=gateway.key()) as client:
        yield client


def finish_with_everything(claim):
    report = Report(files={"out": claim.file(0, [b"\xff"])}, egress=EGRESS)
    claim.finish(Status.SUCCEEDED, report, began=True, exit_code=0, log=entry("stdout", b"\xfe"))


def check_evicted(job):
    result = job.result(WAIT)
    assert (result.status, result.risk) == ("evicted", "extreme")
    assert (result.status.final, job.state(), job.state().final) == (True, "evicted", True)
    assert (result.stdout, result.files, result.egress) == (b"\xfe", {"out": b"\xff"}, EGRESS)
    assert [(each.ending, each.ending.final) for each in result.attempts] == [("evicted", True)]
    assert json.loads(json.dumps(result.to_json()))["status"] == "evicted"
    assert [chunk.data for chunk in job.logs(follow=True)] == [b"\xfe"]


def test_a_finished_record_with_unknown_fields_and_words(cage, hand, rewrite, redis_server):
    job, redis = cage.submit(Action.shell("true")), redis_server.client
    finish_with_everything(hand.begin())
    rewrite("job", job.id, state="evicted", risk="extreme", kind="process", op="snapshot")
    report = json.loads(redis.hget(out := f"goldcage:job:{job.id}:out", "report"))
    report |= {"usage": MORE, "egress": [report["egress"][0] | MORE]} | MORE
    redis.hset(out, "report", json.dumps(report))
    redis.append(f"goldcage:job:{job.id}:log", b"\3\0\0\0\7display")
    check_evicted(job)


def test_a_record_in_an_unknown_status_is_waited_for_until_it_finishes(cage, hand, rewrite):
    job = cage.submit(Action.shell("true"))
    claim = hand.begin()
    rewrite("job", job.id, state="migrating")
    assert (job.state(), job.state().final) == ("migrating", False)
    with pytest.raises(WaitTimeout, match="it is migrating"):
        job.result(0.05)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(job.result, WAIT)
        hand.finish(claim, "failed")
        assert waiter.result().status == "failed"


def test_a_map_delivers_a_record_in_an_unknown_final_status(cage, hand, rewrite):
    actions = [Action.shell("true", key=str(number)) for number in range(3)]
    for action in actions:
        job = cage.submit(action)
        hand.echo()
        rewrite("job", job.id, state="evicted", risk="extreme")
    assert [each.status for each in cage.map(actions, WAIT)] == ["evicted"] * 3


def test_an_operator_goes_by_the_finish_time_too(hand, ledger, rewrite):
    job = hand.submit(Action.shell("true"))
    claim = hand.begin()
    rewrite("job", job, state="migrating")
    assert not ledger.admin.cancel(job).final
    assert hand.beat(claim) == {claim.token: "cancelled"}
    with pytest.raises(GoldcageError, match="is migrating; cancel it first"):
        ledger.admin.delete(job)
    hand.finish(claim)
    rewrite("job", job, state="evicted")
    assert ledger.admin.cancel(job).final
    assert [each.state for each in ledger.admin.page().items] == ["evicted"]
    ledger.admin.delete(job)


def test_a_session_in_an_unknown_state_lives_until_it_has_ended(cage, ledger, rewrite):
    session = cage.attach(Holder(ledger).open().job.id)
    rewrite("session", session.id, state="paused")
    assert session.state() == "paused"
    assert session.submit(Action.shell("true")).state() == "queued"
    session.close()
    rewrite("session", session.id, state="archived")
    with pytest.raises(SessionEnded, match="was archived") as raised:
        session.read("a")
    assert raised.value.reason == session.state() == "archived"


def test_no_step_is_judged_against_a_risk_that_cannot_be_ranked(ledger, rewrite):
    holder = Holder(ledger)
    rewrite("session", session := holder.open().job.id, risk="extreme")
    assert ledger.sessions.get(session).info().risk == "extreme"
    with pytest.raises(GoldcageError, match="only a newer Goldcage knows"):
        holder.step(session, Action.shell("true"))


def test_a_worker_never_runs_the_command_of_an_unknown_operation(hand, rewrite):
    rewrite("job", hand.submit(Action.command(["shred", "a"])), op="shred")
    with pytest.raises(ValueError, match="unknown format"):
        hand.take().spec()


def test_a_later_gateways_job_is_waited_for_and_read(behind, hand):
    job = behind.submit(Action.shell("true"))
    assert (job.state(), job.state().final) == ("parked", False)
    with pytest.raises(WaitTimeout):
        job.result(0.05)
    claim = hand.begin()
    assert (job.state(), job.state().final) == ("migrating", False)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(check_evicted, job)
        finish_with_everything(claim)
        waiter.result()


def test_a_later_gateways_batch_answers(behind, echoing):
    actions = [Action.shell("one"), Action.shell("two", profile="absent"), Action.shell("three")]
    results = list(behind.map(actions, WAIT, name="named"))
    assert [each.status for each in results] == ["evicted", "denied", "evicted"]
    assert [batch.name for batch in behind._backend.batches()] == ["named"]


def test_a_later_gateways_session(behind, ledger, monkeypatch):
    holder = Holder(ledger)
    with ThreadPoolExecutor() as threads:
        opening = threads.submit(behind.session, wait=WAIT)
        holder.finish(holder.begin())
        session = opening.result()
        assert session.state() == "paused"
        monkeypatch.setattr(backend, "HOLD", WAIT)  # So that the route itself gives the listing.
        listing = threads.submit(session.list)
        holder.finish(holder.steps.begin(), files={"content": b'[["a", "file", 0]]'})
    assert listing.result() == [FileInfo("a", "socket", 0)]
    session.close()
    assert session.state() == "archived"


def test_a_later_gateways_problems_are_known_by_their_status(behind):
    with pytest.raises(InvalidAction, match="no profile 'absent'"):
        behind.submit(Action.shell("true", profile="absent"))
    with pytest.raises(GoldcageError, match="no job") as raised:
        behind.job("0" * 24)
    assert type(raised.value) is GoldcageError


@pytest.mark.parametrize("finished", [True, False])
def test_an_unknown_word_survives_a_copy_and_joins_no_list(finished):
    status = tolerance.status("evicted", finished=finished)
    for same in (pickle.loads(pickle.dumps(status)), copy.deepcopy(status)):
        assert (same, f"{same}", same.final, same.known) == ("evicted", "evicted", finished, False)
    assert pickle.loads(pickle.dumps(Status.LOST)) is tolerance.status("lost", finished=False)
    assert status not in list(Status)


def test_input_stays_strict(gateway):
    status, risk = tolerance.status("evicted", finished=True), tolerance.risk("extreme")
    for kind, word in ((Status, "evicted"), (Risk, "extreme")):
        with pytest.raises(ValueError, match=word):
            kind(word)
    for options in ({"retry_on": [status]}, {"risk": risk}, {"risk": "extreme"}, MORE):
        with pytest.raises(InvalidAction):
            Action.shell("true", **options)
    headers = {"Authorization": f"Bearer {gateway.key()}"}
    with httpx2.Client(base_url=gateway.url, headers=headers, trust_env=False) as http:
        for path in ("jobs?status=evicted", "jobs?risk=extreme", "sessions?state=frozen"):
            assert http.get(f"/v1/{path}").status_code == 422
