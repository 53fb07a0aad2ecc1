"""Drops, restarts and refusals between a client and its gateway."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action, Client, Overloaded, WaitTimeout
from goldcage._backends.http import request_body
from goldcage_core.ledger.content.log import entry
from tests.client.http.support import WATCH, asked
from tests.support.doors import Served
from tests.support.waiting import WAIT, until


@pytest.mark.parametrize("call", ["submit", "run", "map"])
def test_a_submit_whose_reply_is_dropped_makes_one_job(behind, proxy, echoing, ledger, call):
    behind.delete_batch("none")
    proxy.drop_reply(b"POST /v1/")
    action = Action.shell("once")
    result = {
        "submit": lambda: behind.submit(action).result(WAIT),
        "run": lambda: behind.run(action, WAIT),
        "map": lambda: next(behind.map([action], WAIT)),
    }[call]()
    assert (result.stdout, result.key, proxy.dropped) == (b"once", None, 1)
    assert len(list(ledger.admin.jobs())) == 1


def test_a_wait_outlives_its_gateway(cage, door, hand, background, redis_server):
    hand.beat()
    job = cage.submit(Action.shell("kept"))
    waiting = background(job.result, 2 * WAIT)
    until(lambda: asked(door, WATCH))
    door.served.stop()
    with pytest.raises(WaitTimeout, match="cannot reach the gateway"):
        job.result(0)
    hand.echo()
    door._served = Served(redis_server.url, door.served.port)
    assert waiting.result(WAIT).stdout == b"kept"


def test_a_wait_that_a_proxy_keeps_cutting_is_sent_again(behind, proxy, door, hand, background):
    hand.beat()
    waiting = background(behind.run, Action.shell("kept"), 2 * WAIT)
    for count in range(3):
        until(lambda: len(asked(door, WATCH)) > count)  # noqa: B023
        proxy.reset()
    hand.echo()
    assert waiting.result(WAIT).stdout == b"kept"


def test_followed_logs_resume_after_a_drop_with_nothing_twice(behind, proxy, hand):
    hand.beat()
    logs, claim = behind.submit(Action.shell("")).logs(follow=True), hand.begin()
    for data in (b"one", b"\xff\r\n", b"three"):
        claim.log(entry("stderr", data))
        chunk = next(logs)
        assert (chunk.stream, chunk.data) == ("stderr", data)
        assert proxy.reset()
    hand.finish(claim, stdout=b"end")
    assert [chunk.text for chunk in logs] == ["end"]


def test_a_download_goes_on_after_a_drop(behind, proxy, door, hand):
    job, data = behind.submit(Action.shell("")), os.urandom(24 << 20)
    hand.finish(hand.begin(), files={"out": data})
    with job.result(0).files.open("out") as file:
        head = file.read(1000)
        proxy.reset()
        assert head + file.read() == data
    assert len(asked(door, ("GET", f"/v1/jobs/{job.id}/files/out"))) == 2


def test_a_map_that_backs_off_uploads_its_files_once(door, hand, monkeypatch):
    monkeypatch.setattr(request_body, "INLINE", 4)
    monkeypatch.setenv("GOLDCAGE_MAX_QUEUED", "1")
    with Client(**door.way()) as cage, ThreadPoolExecutor() as threads:
        in_the_way = cage.submit(Action.shell(""))
        with pytest.raises(Overloaded, match="queue is full") as full:
            cage.submit(Action.shell(""))
        mapped = threads.submit(list, cage.map([Action.shell("a", stdin="large")], WAIT))
        until(lambda: len(asked(door, ("POST", "/v1/batches"))) > 1, "a second try")
        in_the_way.cancel()
        hand.echo()
        assert [each.stdout for each in mapped.result(WAIT)] == [b"a"]
    assert (full.value.retryable, full.value.retry_after) == (True, 1)
    assert len(asked(door, ("POST", "/v1/batches"))) > len(asked(door, ("POST", "/v1/files"))) == 1


def test_the_gateways_rate_limit_is_waited_out(door, echoing, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_GATEWAY_RATE", "10")
    with Client(**door.way()) as cage:
        job = cage.submit(Action.shell(""))
        state, calls = ("GET", f"/v1/jobs/{job.id}/state"), 0
        while len(asked(door, state)) <= calls < 1000:  # Until one is refused, and sent again.
            job.state()
            calls += 1
        assert [each.stdout for each in cage.map([Action.shell("a")] * 2, WAIT)] == [b"a"] * 2
    assert len(asked(door, state)) > calls
