"""Outages, stopping, many waiters, and errors on their way to a client."""

import errno
import json
import logging
import os
import signal
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx2
import psutil
import pytest
import redis

from goldcage_core import errors
from goldcage_core.config.settings import Settings
from goldcage_core.contract.http import problems as documents
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.state import THREADS
from tests.servers.gateway.support import HELLO, events, problem, raw, submit, watched, write
from tests.support.by_hand import Hand
from tests.support.certificates import certificate
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until


def test_an_outage_is_a_problem_and_waits_and_streams_outlast_it(redis_server, gateway):
    client = gateway.http(gateway.key())
    job_id = submit(client)
    with (
        ThreadPoolExecutor() as threads,
        Ledger(Settings.load(redis_url=redis_server.url)) as ledger,
    ):
        waiting = threads.submit(client.get, f"/v1/jobs/{job_id}?wait=600")
        watched(redis_server, job_id)
        with client.stream("GET", f"/v1/jobs/{job_id}/logs") as stream:
            redis_server.kill()
            for refused in (client.post("/v1/jobs", json=HELLO), gateway.http().get("/readyz")):
                assert str(redis_server.port) not in problem(refused, 503, "unavailable")
                assert refused.headers["retry-after"] == "1"
            assert gateway.http().get("/healthz").is_success
            assert (
                str(redis_server.port)
                in gateway.process.wait_for("cannot serve a request")["cause"]
            )

            redis_server.start()
            Hand(ledger).echo()
            assert [each.name for each in events(stream.iter_lines())][-2:] == ["stdout", "end"]
        assert waiting.result().json()["status"] == "succeeded"
    assert gateway.http().get("/readyz").is_success


def test_a_stopping_gateway_ends_its_waits_and_another_takes_them_up(site, hand):
    key = site.key()
    with Gateway(site.fleet, grace=600) as leaving, ThreadPoolExecutor() as threads:
        client = leaving.http(key)
        job_id = submit(client)
        write(claim := hand.begin(), b"one")
        submitting = threads.submit(client.post, "/v1/jobs?wait=600", json=HELLO)
        until(lambda: len(client.get("/v1/jobs").json()["jobs"]) == 2)
        with client.stream("GET", f"/v1/jobs/{job_id}/logs") as stream:
            leaving.process.signal(signal.SIGTERM)
            (only,) = events(stream.iter_lines())
        assert (submitting.result().status_code, submitting.result().json()["status"]) == (
            201,
            "queued",
        )
        assert leaving.process.process.wait(WAIT) == 0
        assert '"error"' not in leaving.process.log

    hand.finish(claim, stdout=b"two")
    resumed = site.http(key).get(f"/v1/jobs/{job_id}/logs", headers={"Last-Event-ID": only.id})
    assert [each.data.get("data") for each in events(resumed.iter_lines())] == ["two", None]


def test_waiters_share_one_subscription_and_hold_no_thread(site, hand):
    key, process = site.key(), psutil.Process(site.process.pid)
    jobs, threads = [submit(site.http(key)) for _ in range(3)], process.num_threads()
    with ExitStack() as stack:
        waiters = [
            stack.enter_context(raw(site, f"GET /v1/jobs/{job}?wait=600", key, Connection="close"))
            for job in jobs * 100
        ]
        for job in jobs:
            watched(site.redis, job)
        site.http(key).get("/v1/whoami")
        assert process.num_threads() <= threads + THREADS
        subscribed = [each["sub"] for each in site.redis.client.client_list("pubsub")]
        assert subscribed == ["2"], "one connection, for its own channel and for revoked keys"
        for _ in jobs:
            hand.echo()
        for job, waiter in zip(jobs * 100, waiters, strict=True):
            with waiter.makefile("rb") as answer:
                result = json.loads(answer.read().partition(b"\r\n\r\n")[2])
            assert (result["id"], result["status"]) == (job, "succeeded")


def test_it_listens_on_loopback_and_names_a_port_that_is_taken(site):
    assert site.url.startswith("http://127.0.0.1:")
    argv = [sys.executable, "-m", "goldcage_infra", "serve", "--port", str(site.port)]
    env = os.environ | {"GOLDCAGE_REDIS_URL": site.redis.url}
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=WAIT)
    assert done.returncode == 1
    assert f"port {site.port}: Address already in use" in done.stderr


def test_it_serves_tls_when_given_a_certificate(site, tmp_path):
    cert, key = certificate(tmp_path)
    with Gateway(site.fleet, tls_cert=cert, tls_key=key) as gateway:
        signed_in = httpx2.post(
            f"{gateway.url}/v1/sign-in",
            headers={"Authorization": f"Bearer {site.key()}"},
            verify=ssl.create_default_context(cafile=cert),
            trust_env=False,
            timeout=WAIT,
        )
    assert "Secure" in signed_in.headers["set-cookie"]


@pytest.mark.parametrize(
    "error",
    [
        errors.GoldcageError("why"),
        errors.InvalidAction("why"),
        errors.AuthenticationError("why"),
        errors.Unavailable("why"),
        errors.Overloaded("why", 2.5),
        errors.QuotaExceeded("why", 3),
        errors.KeyConflict("why", "a" * 24),
        errors.JobNotFound("why"),
        errors.WaitTimeout("why", "a" * 24),
        errors.SessionNotFound("why"),
        errors.SessionEnded("why", "expired", "a" * 24),
        errors.file_error(errno.ENOENT, "a b"),
        errors.file_error(errno.EFBIG, "big", "is too large"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_crosses_the_wire_whole(error):
    back = documents.to_error(json.loads(json.dumps(documents.from_error(error))))
    assert (type(back), str(back), vars(back)) == (type(error), str(error), vars(error))


def test_a_problem_keeps_the_fleets_addresses_and_a_bugs_message_to_itself(caplog):
    connection = RedisConnection("redis://127.0.0.1:1", Settings())
    for fault, said in [
        (redis.OutOfMemoryError(), "Redis is out of memory; raise its maxmemory, or delete jobs"),
        (redis.ResponseError("odd"), "Redis refused a command: odd"),
        (
            redis.ConnectionError(),
            "the gateway cannot use its Redis or its store; its log says why",
        ),
    ]:
        with pytest.raises(errors.GoldcageError, match=":1 ") as ours, connection.explained():
            raise fault
        assert problems.describe(ours.value)["detail"] == said
        assert "127.0.0.1" not in str(problems.describe(ours.value))
    caplog.clear()
    with caplog.at_level(logging.ERROR):
        assert "canary" not in str(problems.describe(ValueError("canary")))
    (record,) = caplog.records
    assert record.error == "ValueError"
    assert "canary" not in str(vars(record))
