"""What a client's calls cost over HTTP, and what they leave behind."""

import asyncio
import hashlib
import os
import threading
import tracemalloc
from contextlib import contextmanager

import pytest
from opentelemetry import trace

from goldcage import Action, AsyncClient, Client, GoldcageError
from goldcage._backends.http import backend, request_body, watcher
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.log import entry
from tests.client.http.support import WATCH, asked
from tests.support.by_hand import Hand
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until


def test_a_quick_run_is_one_request_on_a_kept_connection(cage, door, echoing, monkeypatch):
    monkeypatch.setattr(backend, "HOLD", 30)
    assert [cage.run(Action.shell(text), WAIT).stdout_text for text in "abc"] == list("abc")
    assert len(asked(door, ("POST", "/v1/jobs"))) == len(asked(door)) == 3
    assert len(set(asked(door))) == 1


def test_a_result_is_the_same_through_either_door(cage, hand, redis_server):
    job = cage.submit(Action.shell("true", key="k", labels={"a": "é"}))
    files = {"a b/%41?#é": os.urandom(300_000), "empty": b""}
    hand.finish(hand.begin(), "failed", stdout=bytes(range(256)), files=files)
    with Client(redis_server.url) as direct:
        assert job.result(0) == direct.job(job.id).result(0)
    result = job.result(0)
    cage.close()
    assert dict(result.files) == files


def test_the_callers_trace_goes_on_in_every_kind_of_call(cage, door, echoing):
    async def run():
        async with AsyncClient(**door.way()) as client:
            return await client.run(Action.shell(""), WAIT)

    with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(0xABC, 7, is_remote=False))):
        results = [
            cage.run(Action.shell(""), WAIT),
            *cage.map([Action.shell("")], WAIT),
            asyncio.run(run()),
        ]
    assert [int(each.trace_id, 16) for each in results] == [0xABC] * 3


def test_a_job_is_noticed_while_every_long_request_is_taken(
    cage, door, hand, background, monkeypatch
):
    monkeypatch.setattr(cage._backend.listener, "_long", 10 * WAIT)
    for count in range(watcher.THREADS):
        background(cage.submit(Action.shell("", risk="high")).result, 2 * WAIT)
        until(lambda: len(asked(door, WATCH)) > count)  # noqa: B023
    try:
        job = cage.submit(Action.shell("late"))
        waiting = background(job.result, 2 * WAIT)
        until(lambda: hand.ledger.connection.redis.exists(f"goldcage:job:{job.id}:watchers"))
        hand.echo()
        assert waiting.result(WAIT).stdout == b"late"
    finally:
        cage.close()


def test_closing_a_followed_log_ends_its_thread(cage, hand):
    logs, claim = cage.submit(Action.shell("")).logs(follow=True), hand.begin()
    claim.log(entry("stdout", b"one"))
    before = set(threading.enumerate())
    next(logs)
    (reader,) = [
        each for each in set(threading.enumerate()) - before if each.name == "goldcage log"
    ]
    logs.close()
    reader.join(10)  # Sooner than a heartbeat would end it.
    assert not reader.is_alive()


@contextmanager
def flat_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_a_file_past_64_mib_goes_both_ways_in_flat_memory(gateway_with_store, tmp_path):
    gateway, hand = gateway_with_store
    with (path := tmp_path / "in").open("wb") as file:
        for number in range(80):
            file.write(bytes([number]) * (1 << 20))
    with Client(gateway.url, key=gateway.key()) as cage:
        with flat_memory():
            job = cage.submit(Action.shell("", files={"in": path}))
        hand.finish(claim := hand.begin(), files={"out": path.read_bytes()[: 32 << 20]})
        with flat_memory():
            job.result(0).files.save("out", tmp_path / "out")
    assert claim.spec().files["in"].sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert (tmp_path / "out").read_bytes() == path.read_bytes()[: 32 << 20]


@pytest.fixture
def gateway_with_store(fleet, tmp_path):
    os.mkdir(store := str(tmp_path / "store"))
    with (
        Gateway(fleet, env={"GOLDCAGE_STORE": store}) as gateway,
        Ledger(Settings.load(redis_url=fleet.url, store=store)) as ledger,
    ):
        yield gateway, Hand(ledger)


def test_uploaded_content_makes_the_same_action_and_is_let_go(
    cage, door, redis_server, monkeypatch
):
    monkeypatch.setattr(request_body, "INLINE", 4)
    action = Action.shell("a script", key="k", stdin=b"\xff" * 9, files={"a": "1", "b": "longer"})
    with Client(redis_server.url) as direct:
        assert cage.submit(action).id == direct.submit(action).id
    methods = [method for method, path, _ in asked(door) if path.startswith("/v1/files")]
    assert methods == ["POST"] * 3 + ["DELETE"] * 3


def test_a_forked_child_leaves_its_parents_connection_alone(cage, door):
    job = cage.submit(Action.shell(""))
    if not (child := os.fork()):
        try:
            job.state()
            cage.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    job.state()
    first, childs, last = (port for *_, port in asked(door))
    assert first == last != childs


def test_a_closed_client_ends_a_followed_log(cage, hand, background):
    hand.beat()
    job = cage.submit(Action.shell(""))
    following = background(list, job.logs(follow=True))
    until(lambda: hand.ledger.connection.redis.exists(f"goldcage:job:{job.id}:watchers"))
    cage.close()
    with pytest.raises(GoldcageError, match="client is closed"):
        following.result(WAIT)
