"""Large content, in either kind of store."""

import os
import random

import pytest

from goldcage import Action, Client, ConfigError, GoldcageError, InvalidAction
from goldcage_core.ledger.content.overflow import HOLD, Hold
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.policy import Policy
from tests.support.by_hand import LEASE
from tests.support.waiting import WAIT, until
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.agent_link.test_hostile_agent import file
from tests.workers.support import run

DATA = random.Random(1).randbytes(9 << 20)


def keys(store, folder="jobs/"):
    return [key for key, _ in store.list(folder)]


def test_a_key_is_written_once(store):
    for key, content in [("a/small", b"first"), ("a/large", DATA)]:
        store.put(key, [content])
        store.put(key, [content, b"second"])
        assert b"".join(store.get(key)) == content


@pytest.mark.needs_setup
def test_a_real_job_goes_through_the_store_and_leaves_nothing(
    store, fleet, cage, ledger, redis_server, tmp_path
):
    (path := tmp_path / "in").write_bytes(DATA)
    fleet.start_worker(slots=1)
    script = "cp in out; cat; echo end >&2"
    options = {"stdin": path, "outputs": ["out"], "max_output": 32 << 20}
    job = cage.submit(Action.shell(script, files={"in": path}, **options))
    followed = b"".join(each.data for each in job.logs(follow=True) if each.stream == "stdout")
    result = job.result(WAIT)
    assert result.files["out"] == result.stdout == followed == DATA
    assert result.stderr == b"end\n"
    assert redis_server.client.strlen(f"goldcage:job:{job.id}:log") <= 5 << 20
    assert redis_server.client.hkeys(f"goldcage:job:{job.id}:out") in ([b"report"], [])

    again = ledger.retry(job.id, Policy())
    ledger.admin.delete(job.id)
    fleet.start_control()
    until(lambda: not keys(store, f"jobs/{job.id}/"))
    assert cage.job(again).result(WAIT).files["out"] == DATA


def test_a_key_matches_wherever_content_is_and_no_store_is_named(
    store, cage, hand, redis_server, monkeypatch
):
    action = Action.shell("true", files={"in": DATA}, key="once")
    job = cage.submit(action)
    hand.finish(hand.begin(), files={"out": DATA})
    monkeypatch.delenv("GOLDCAGE_STORE")
    with Client(redis_server.url) as plain:
        assert plain.submit(action).id == job.id
        with pytest.raises(ConfigError, match="set GOLDCAGE_STORE"):
            plain.job(job.id).result(0).files["out"]


def test_a_superseded_attempt_cannot_touch_the_result(store, clock, cage, hand, ledger):
    job = cage.submit(Action.shell("true", keep=300))
    old = hand.begin()
    old.file(0, [bytes(len(DATA))])
    clock.advance(LEASE + 1)
    ledger.reaper.reap()
    hand.finish(hand.begin(), files={"out": DATA})
    with pytest.raises(Superseded):
        old.file(0, [bytes(len(DATA))])
    assert job.result(0).files["out"] == DATA
    clock.advance(301)
    ledger.reaper.reap()
    ledger.sweeper.sweep()
    assert keys(store) == []


def test_damage_is_not_handed_over(store, cage, hand):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), files={"out": DATA})
    store.put(keys(store)[0], [DATA[::-1]], replace=True)
    with pytest.raises(GoldcageError, match="damaged"):
        job.result(0).files["out"]


def test_a_dead_letter_is_replayed_with_its_own_copy_of_the_inputs(store, cage, hand, ledger):
    job = cage.submit(Action.shell("true", stdin=DATA[::-1], files={"in": DATA, "small": "x"}))
    claim = hand.take()
    claim.begin(repeatable=False)
    assert hand.finish(claim, "lost") == "lost"
    again = ledger.retry(job.id, Policy(), replay=True)
    assert ledger.retry(job.id, Policy(), replay=True) == again
    ledger.admin.delete(job.id)
    ledger.sweeper.sweep()
    assert keys(store) == [f"jobs/{again}/in/1", f"jobs/{again}/in/2"]
    claim = hand.take()
    parts = [claim.spec().stdin, *claim.spec().files.values()]
    assert [b"".join(claim.inputs.read(part)) for part in parts] == [DATA[::-1], DATA, b"x"]


@pytest.mark.parametrize("store", ["folder"], indirect=True)
@pytest.mark.needs_setup
def test_a_worker_with_no_store_says_so_and_serves_other_jobs(store, fleet, cage):
    fleet.start_worker(slots=1, warm=0, env={"GOLDCAGE_STORE": "", "GOLDCAGE_MAX_TRIES": 1})
    result = cage.run(Action.shell("true", files={"in": DATA}), wait=WAIT)
    assert result.status == "error"
    assert "set GOLDCAGE_STORE" in result.error
    assert keys(store) == [f"jobs/{result.job_id}/in/2"]
    assert cage.run(Action.shell("true"), wait=WAIT).status == "succeeded"


def test_a_superseded_attempt_uploads_nothing(store, clock, cage, hand, ledger):
    cage.submit(Action.shell("true"))
    old = hand.begin()
    clock.advance(LEASE + 1)
    ledger.reaper.reap()
    with pytest.raises(Superseded):
        old.file(0, [DATA])
    assert keys(store) == []


def test_only_an_abandoned_upload_is_swept(store, clock, cage, ledger, monkeypatch):
    kept = cage.submit(Action.shell("true", files={"in": DATA}))
    put = Hold.put
    monkeypatch.setattr(Hold, "put", lambda *args: put(*args) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        cage.submit(Action.shell("true", files={"in": DATA}))
    ledger.sweeper.sweep()
    assert len(keys(store)) == 2
    clock.advance(HOLD + 1)
    ledger.sweeper.sweep()
    assert keys(store) == [f"jobs/{kept.id}/in/2"]


def test_a_file_may_hold_5_gib_and_is_not_held(store, cage, tmp_path, monkeypatch):
    monkeypatch.setattr("goldcage_core.contract.content.MAX_STORED_BYTES", 5 << 20)
    with (path := tmp_path / "sparse").open("wb") as file:
        file.truncate(5 << 20)
        action = Action.shell("true", files={"in": path}, disk_mb=6000)
        file.truncate((5 << 20) + 1)
        with pytest.raises(InvalidAction, match="5 GiB"):
            Action.shell("true", files={"in": path})
        file.truncate(1)
    with pytest.raises(InvalidAction, match="changed"):
        cage.submit(action)


def test_an_output_over_the_limit_is_named_and_the_others_are_kept(monkeypatch):
    monkeypatch.setattr("goldcage_workers.agent_link.collection.MAX_STORED_BYTES", 4)
    with Scripted([READY, EXIT, file(b"over", b"12345"), file(b"at", b"1234"), DONE]) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["*"])
    assert (outcome.status, sink.files) == ("succeeded", {"at": b"1234"})
    assert outcome.file_errors == {"over": "it is too large; a file may hold 4 bytes"}


@pytest.mark.parametrize("store", ["folder"], indirect=True)
@pytest.mark.needs_setup
def test_outputs_may_hold_what_the_disk_does_and_no_more(store, fleet, cage):
    fleet.start_worker(slots=1, warm=0)
    script = "truncate -s 65M a b"
    result = cage.run(Action.shell(script, outputs=["a", "b"], disk_mb=100), wait=WAIT)
    assert result.status == "succeeded"
    assert len(result.files["a"]) == 65 << 20
    assert "104,857,600 bytes together" in result.file_errors["b"]


def test_a_span_gives_those_of_its_bytes_that_there_are(store):
    store.put("key", [content := os.urandom(3 << 19)])
    end = len(content)
    for start, stop in ((0, 1), (5, 5), (7, end - 9), (end - 3, end + 3), (end, end + 1)):
        assert b"".join(store.get("key", range(start, stop))) == content[start:stop]
