"""The client, over Redis and over HTTP, against a real ledger, with a worker played by hand."""

import gc
import json
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import (
    Action,
    Client,
    ConfigError,
    GoldcageError,
    InvalidAction,
    JobNotFound,
    KeyConflict,
    NoPoolWarning,
    Risk,
    Unavailable,
    WaitTimeout,
)
from goldcage._backends import calls
from goldcage._backends.redis import backend
from goldcage_core.ledger.content.log import entry
from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import WAIT, until


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


@pytest.mark.parametrize("door", ["redis"], indirect=True)
def test_a_caller_is_woken_and_does_not_poll(cage, hand, background, monkeypatch):
    for module in (backend, calls):
        monkeypatch.setattr(module, "LOOK_AGAIN", 10 * WAIT)
    looks, read = [], cage._backend.ledger.results.read
    monkeypatch.setattr(
        cage._backend.ledger.results, "read", lambda *a, **k: looks.append(1) or read(*a, **k)
    )
    hand.beat()
    waiting = background(cage.run, Action.shell("hello"), 2 * WAIT)
    claim = hand.begin()
    until(lambda: looks, "the look that follows subscribing")
    with pytest.raises(TimeoutError):
        waiting.result(0.5)
    hand.echo(claim)
    assert waiting.result(WAIT).stdout == b"hello"
    assert len(looks) == 2


def test_a_timeout_says_what_is_awaited_and_cancels_nothing(cage, hand, ledger):
    job = cage.submit(Action.shell("true"))

    def reason(of=job):
        with pytest.raises(WaitTimeout) as timeout:
            of.result(wait=0)
        assert isinstance(timeout.value, TimeoutError)
        assert timeout.value.job_id == of.id
        return str(timeout.value)

    assert "no worker serves medium risk" in reason()
    hand.beat()
    assert "waiting for a free medium worker" in reason()
    assert "delayed start" in reason(cage.submit(Action.shell("true", delay=500)))
    ledger.admin.pause(Risk.MEDIUM)
    assert "paused" in reason()
    ledger.admin.pause(Risk.MEDIUM, False)
    hand.begin()
    assert "running on worker hand" in reason()


def test_waiting_for_good_warns_once_of_a_missing_pool(cage, hand):
    hand.beat()
    with pytest.warns(NoPoolWarning, match="goldcage worker --risk high") as warned:
        result = cage.run(Action.shell("true", risk="high", queue_timeout=3))
    ours = [each for each in warned if each.category is NoPoolWarning]
    assert (len(ours), result.status, result.attempts) == (1, "expired", [])


def test_a_key_gives_one_job_for_each_tenant(cage, door):
    job = cage.submit(Action.shell("true", key="k", files={"a": "1", "b": "2"}))
    same = Action.shell("true", key="k", files={"b": b"2", "a": b"1"}, timeout=60)
    assert cage.submit(same).id == job.id
    with pytest.raises(KeyConflict) as conflict:
        cage.submit(Action.shell("true", key="k", files={"a": "1", "b": "3"}))
    assert conflict.value.job_id == job.id
    with Client(**door.way("other")) as other:
        assert other.submit(same).id != job.id


def test_racing_submits_of_one_key_make_one_job(cage):
    with ThreadPoolExecutor(16) as threads:
        jobs = threads.map(cage.submit, [Action.shell("true", key="k")] * 64)
    assert len({job.id for job in jobs}) == 1


def test_cancel_ends_a_queued_job_and_leaves_a_finished_one(cage, hand):
    done, queued = cage.submit(Action.shell("true")), cage.submit(Action.shell("true"))
    hand.echo()
    done.cancel()
    queued.cancel()
    assert (done.result(0).status, queued.result(0).status) == ("succeeded", "cancelled")
    assert hand.fetch() is None


def test_a_delayed_job_waits_and_its_queue_deadline_starts_after(cage, hand, ledger, clock):
    job = cage.submit(Action.shell("true", delay=100, queue_timeout=50))
    clock.advance(90)
    ledger.reaper.reap()
    assert hand.fetch() is None
    clock.advance(20)
    ledger.reaper.reap()
    assert hand.fetch() == job.id
    clock.advance(50)
    assert (hand.claim(job.id), job.state()) == ("stale", "expired")


def test_large_content_goes_both_ways_in_pieces(cage, hand, tmp_path):
    data = os.urandom(5 << 20)
    job = cage.submit(Action.shell("true", files={"in": data}))
    claim = hand.begin()
    assert b"".join(claim.inputs.read(claim.spec().files["in"])) == data
    hand.finish(claim, stdout=data, files={"out": data, "empty": b""})
    result = job.result(0)
    result.files.save("out", tmp_path / "out")
    assert result.stdout == result.files["out"] == (tmp_path / "out").read_bytes() == data
    assert result.files.open("out").read(10) == data[:10]
    assert (result.files["empty"], "absent" in result.files) == (b"", False)
    assert b"".join(chunk.data for chunk in job.logs()) == data


def test_without_a_store_content_is_limited_to_64_mib_together(cage, ledger):
    half = bytes(32 << 20)
    with pytest.raises(InvalidAction, match="64 MiB"):
        cage.submit(Action.command(["true"], files={"a": half, "b": b"x"}, stdin=half))
    assert not list(ledger.admin.jobs())


def test_saving_an_expired_file_leaves_the_target_alone(cage, hand, ledger, tmp_path):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), files={"out": bytes(1 << 20)})
    result = job.result(0)
    ledger.admin.delete(job.id)
    (target := tmp_path / "out").write_text("mine")
    with pytest.raises(JobNotFound, match="raise its `keep`"):
        result.files.save("out", target)
    assert target.read_text() == "mine"


def test_a_result_is_flat_json(cage, hand):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), stdout=b"\xff", files={"out": "é".encode()})
    flat = json.loads(json.dumps(job.result(0).to_json()))
    assert (flat["stdout"], flat["files"]) == ({"base64": "/w=="}, {"out": "é"})
    assert (flat["status"], flat["attempts"][0]["worker"]) == ("succeeded", "hand")


def test_followed_logs_join_characters_and_go_on_into_the_next_attempt(cage, hand, ledger, clock):
    hand.beat()
    job = cage.submit(Action.shell("true", retries=1))
    logs, claim, smile = job.logs(follow=True), hand.begin(), "🙂".encode()
    claim.log(entry("stdout", b"a" + smile[:2]))
    assert next(logs).text == "a"
    claim.log(entry("stdout", smile[2:]))
    assert next(logs).text == "🙂"
    hand.finish(claim, "failed")
    clock.advance(5)
    ledger.reaper.reap()
    hand.finish(hand.begin(), stdout=b"again")
    assert [(chunk.attempt, chunk.text) for chunk in logs] == [(2, "again")]


def test_a_forked_process_can_use_its_parents_client(cage, hand):
    hand.beat()
    with pytest.raises(WaitTimeout):
        cage.run(Action.shell("parent"), wait=0)
    hand.echo()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: os._exit(len(cage.run(Action.shell("child"), WAIT).stdout))
    )
    child.start()
    hand.echo()
    child.join(20)  # Sooner than it would look unasked.
    child.kill()
    assert child.exitcode == len("child")


def test_closing_the_client_ends_its_waits(cage, hand, background):
    job = cage.submit(Action.shell("true"))
    waiting = background(job.result, WAIT)
    until(lambda: hand.ledger.connection.redis.exists(f"goldcage:job:{job.id}:watchers"))
    cage.close()
    with pytest.raises(GoldcageError, match="client is closed"):
        waiting.result(WAIT)


def test_an_unknown_id_is_not_found_and_names_no_other_key(cage):
    for job_id in ("0" * 24, "nonsense", None, cage.submit(Action.shell("true")).id + ":in"):
        with pytest.raises(JobNotFound):
            cage.job(job_id)


def test_an_unknown_image_is_refused_with_the_nearest(cage):
    with pytest.raises(InvalidAction, match="image: no worker has 'bsae'; did you mean 'base'"):
        cage.submit(Action.shell("true", image="bsae"))


def test_a_fleet_that_cannot_be_used_gives_one_line_with_the_mend(tmp_path, monkeypatch):
    def refusal(kind, *url, **options):
        with pytest.raises(kind) as raised, Client(*url, **options) as cage:
            cage.run(Action.shell("true"))
        assert "\n" not in str(raised.value)
        assert "hunter" not in str(raised.value)
        return str(raised.value)

    monkeypatch.setenv("GOLDCAGE_HOME", str(tmp_path))
    absent = f"redis://:hunter2@127.0.0.1:{free_port()}"
    assert "goldcage dev" in refusal(ConfigError)
    assert "GOLDCAGE_REDIS_URL" in refusal(Unavailable, absent)
    assert "not valid" in refusal(ConfigError, "redis://:hunter/2@127.0.0.1")
    assert "not valid" in refusal(ConfigError, absent + "?no_such_option=1")
    assert "tenant" in refusal(ConfigError, absent, tenant="a:b")
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        assert "password" in refusal(ConfigError, server.url)
        assert "password" in refusal(ConfigError, server.url.replace("//", "//:hunter2@"))


def test_an_interrupted_run_cancels_its_job_unless_a_key_can_find_it(cage, ledger, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(cage._backend, "look", interrupt)
    for key in (None, "k"):
        with pytest.raises(KeyboardInterrupt):
            cage.run(Action.shell("true", key=key), WAIT)
    assert [record.state for record in ledger.admin.jobs()] == ["queued", "cancelled"]


def test_a_result_with_files_can_be_pickled(cage, hand):
    job = cage.submit(Action.shell("true"))
    hand.finish(hand.begin(), files={"out": b"data"})
    result = job.result(0)
    assert pickle.loads(pickle.dumps(result)) == result


def test_a_client_that_nobody_closed_lets_its_subscription_go(hand, redis_server):
    with pytest.raises(WaitTimeout) as timeout:
        Client(redis_server.url).run(Action.shell("true"), wait=0)
    assert not timeout.value.retryable
    until(redis_server.client.pubsub_channels, "it to subscribe")
    del timeout
    gc.collect()
    until(lambda: not redis_server.client.pubsub_channels(), "it to unsubscribe")


def test_an_opening_that_is_not_waited_out_says_why_and_is_closed(cage, ledger):
    with pytest.raises(WaitTimeout, match=r"no session was opened after 0\.05 s: no wo") as raised:
        cage.session(wait=0.05)
    assert (raised.value.waited, raised.value.reason[:16]) == (0.05, "no worker serves")
    assert ledger.sessions.get(raised.value.job_id).state == "closed"
