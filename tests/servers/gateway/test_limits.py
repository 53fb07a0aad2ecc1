"""Size, nesting, rate and slowness: each has a bound, and a quick refusal past it."""

import asyncio
import json
import secrets
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.datastructures import Headers

from goldcage_servers.gateway.auth_middleware import GUESSES
from goldcage_servers.gateway.limits import BODIES_AT_ONCE, Body, Buckets, check_shape
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.settings import BURST, MAX_DEPTH, MAX_VALUES, GatewaySettings
from tests.servers.gateway.support import HELLO, problem, raw, status_of, submit, watched
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until

MIB = 1 << 20


@pytest.fixture(scope="module")
def strict(shared):
    settings = {"rate": 4, "max_open": 2, "max_body_mb": 1, "upload_quota_mb": 1}
    with Gateway(shared.fleet, read_timeout=1, **settings) as gateway:
        yield gateway


@pytest.mark.parametrize("route", ["/v1/jobs", "/v1/batches", "/v1/sessions", "/mcp"])
def test_a_body_that_is_too_large_or_too_deep_is_refused(site, route):
    with raw(site, f"POST {route}", site.key(), Content_Length=16 * MIB + 1) as connection:
        assert status_of(connection) == 413  # With none of it sent.
    client = site.http(site.key())
    endless = client.post(route, content=(b" " * MIB for _ in range(17)))
    assert "/v1/files" in problem(endless, 413, "too-large")
    for deep in (b"[" * 5_000_000, b'{"a":' * 33 + b"1" + b"}" * 33, ("[" * 99).encode("utf-16")):
        assert "nested" in problem(client.post(route, content=deep), 400, "malformed")
    crowded = client.post(route, content=b"[" + b"0," * MAX_VALUES + b"0]")
    assert "values" in problem(crowded, 413, "too-large")


def test_a_key_is_checked_before_any_of_the_body_is_asked_for(site):
    site.revoke(key := site.key())
    for given_key in (None, key):
        head = {"Content_Length": 10, "Expect": "100-continue"}
        with raw(site, "POST /v1/jobs", given_key, **head) as connection:
            assert status_of(connection) == 401


def test_brackets_in_a_script_are_not_nesting(acme):
    submit(acme, {"python": '\\"[{' * MIB})


def test_a_head_is_bounded(site):
    with raw(site, "GET /healthz", Padding="x" * 60_000) as connection:
        assert status_of(connection) == 200
    with raw(site, "GET /healthz", Padding="x" * 66_000) as connection:
        assert status_of(connection) == 431


def test_trailers_are_bounded_too(site):
    head = {"Transfer_Encoding": "chunked"}
    with (
        raw(site, "POST /v1/jobs", site.key(), **head) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"1\r\n{\r\n0\r\nPadding: " + b"x" * 32 * MIB)


def test_an_offer_of_http_2_is_ignored_and_its_body_is_read(site):
    body = json.dumps(HELLO).encode()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2_Settings": "AAEA"}
    with raw(site, "POST /v1/jobs", site.key(), Content_Length=len(body), **offer) as connection:
        connection.sendall(body)
        assert status_of(connection) == 201
    with raw(site, "CONNECT test:80") as connection:
        assert status_of(connection) == 400


def test_a_request_that_stalls_is_dropped(site, strict):
    with (
        raw(strict, "POST /v1/jobs", site.key("slow"), Content_Length=10) as in_the_body,
        raw(strict, "GET /healthz") as in_the_second_head,
        socket.create_connection(("127.0.0.1", strict.port), WAIT) as silent,
    ):
        assert status_of(in_the_second_head) == 200
        in_the_second_head.sendall(b"GET /hea")
        assert status_of(in_the_body) == 408
        assert silent.recv(1) == b""
        until(lambda: in_the_second_head.recv(65536) == b"")


def test_a_tenant_past_its_rate_is_told_when_to_return_and_others_are_not(site, strict):
    busy = strict.http(site.key("busy"))
    assert all(busy.get("/v1/whoami").is_success for _ in range(4 * BURST - 1))
    refused = until(lambda: [r for _ in range(9) if (r := busy.get("/v1/whoami")).is_error])[0]
    assert "4 requests a second" in problem(refused, 429, "rate-limited")
    assert refused.headers["retry-after"] == "1"
    assert strict.http(site.key("calm")).get("/v1/whoami").is_success
    assert strict.http(site.key("busy", operator=True)).get("/v1/whoami").is_success
    until(lambda: busy.get("/v1/whoami").is_success)


def test_guesses_are_slowed_but_not_a_known_key_or_a_revoked_ones_neighbour(site):
    proxy = site.http()
    proxy.headers["X-Forwarded-For"] = "192.0.2.1"

    def status(key):
        return proxy.get("/v1/whoami", headers={"Authorization": f"Bearer {key}"}).status_code

    site.revoke(revoked := site.key())
    assert {status(revoked) for _ in range(2 * GUESSES * BURST)} == {401}
    assert status(known := site.key()) == 200

    def guess(_):
        return status(f"gck_{'0' * 12}_{secrets.token_hex(24)}")

    with ThreadPoolExecutor(8) as threads:
        until(lambda: 429 in set(threads.map(guess, range(100))))
    assert status(known) == 200


@pytest.mark.parametrize("tail", ["?wait=600", "/logs"])
def test_open_requests_are_bounded_and_a_client_that_leaves_frees_its_place(site, strict, tail):
    key = site.key(f"patient{len(tail)}")
    first, second = (submit(site.http(key)) for _ in range(2))
    client = strict.http(key)
    with raw(strict, f"GET /v1/jobs/{first}{tail}", key):
        with raw(strict, f"GET /v1/jobs/{second}{tail}", key):
            watched(site.redis, first)
            watched(site.redis, second)
            assert "open at once" in problem(client.get("/v1/whoami"), 429, "rate-limited")
        until(lambda: client.get("/v1/whoami").is_success)


def test_a_tenant_has_only_so_many_bodies_in_memory():
    async def receive():
        return {"type": "http.request", "body": bytes(MIB)}

    def body_of(tenant):
        body = Body(receive, Headers(), GatewaySettings(max_body_mb=1))
        body.charge_to(tenant, held)
        return body

    held = Counter()
    first, *others, last = (body_of("acme") for _ in range(BODIES_AT_ONCE + 1))
    for body in (first, *others, body_of("zenith")):
        asyncio.run(body())
    with pytest.raises(Problem, match="too many large bodies"):
        asyncio.run(last())
    for body in (first, last):
        body.release()
    asyncio.run(body_of("acme")())


def test_one_upload_named_many_times_counts_each_time(site, strict):
    client = strict.http(site.key("thrifty"))
    named = {"upload": client.post("/v1/files", content=bytes(600_000)).json()["id"]}
    refused = client.post("/v1/jobs", json=HELLO | {"files": {"a": named, "b": named}})
    assert "upload quota" in problem(refused, 422, "invalid")
    problem(client.post("/v1/files", content=bytes(600_000)), 429, "quota-exceeded")


_TEXT = st.text('[]{}",\\ é≛')
_JSON = st.recursive(
    _TEXT | st.none(), lambda v: st.lists(v) | st.dictionaries(_TEXT, v), max_leaves=8
)


def depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)


@given(_JSON, st.sampled_from(["utf-8", "utf-16", "utf-32-le"]))
def test_depth_is_measured_exactly(value, encoding):
    def wrapped(total):
        extra = total - depth(value)
        return ("[" * extra + json.dumps(value, ensure_ascii=False) + "]" * extra).encode(encoding)

    check_shape(wrapped(MAX_DEPTH))
    with pytest.raises(Problem, match="nested"):
        check_shape(wrapped(MAX_DEPTH + 1))


@given(st.lists(st.floats(0, 0.5), max_size=200))
def test_a_bucket_admits_no_more_than_its_burst_and_rate(gaps):
    now, admitted = 1000.0, 0
    buckets = Buckets(2, lambda: now)
    for gap in [0] * 2 * BURST + gaps:
        now += gap
        if not buckets.delay("a"):
            buckets.take("a")
            admitted += 1
    assert 2 * BURST <= admitted <= 2 * (BURST + sum(gaps)) + 1e-6
    assert buckets.delay("a") <= 0.5
