"""One tenant's use of the gateway's buffers and threads leaves room for the others."""

import asyncio
import json
import socket
import threading
from contextlib import ExitStack, closing

import pytest
from starlette.requests import ClientDisconnect

from goldcage_core.config.settings import Settings
from goldcage_core.contract.options import MIB
from goldcage_core.ledger.access.keys import id_of
from goldcage_servers.gateway.actions import to_action
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.routes.batches import MAX_GAP
from goldcage_servers.gateway.settings import GatewaySettings
from goldcage_servers.gateway.shares import Shares
from goldcage_servers.gateway.state import Gateway as State
from goldcage_servers.gateway.visits import Visit
from tests.servers.gateway.support import HELLO, problem, raw, submit
from tests.servers.gateway.test_large_results import finish
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until


def upload(client, content):
    return client.post("/v1/files", content=content).json()["id"]


def answered(connection):
    connection.setblocking(False)
    try:
        return bool(connection.recv(1, socket.MSG_PEEK))
    except BlockingIOError:
        return False


def logged(gateway, key, route):
    """The tenant's requests to a route that have ended."""
    requests = gateway.process.events("request")
    return [each for each in requests if (each["key_id"], each["route"]) == (id_of(key), route)]


@pytest.fixture
def state(site):
    settings = Settings.load(redis_url=site.redis.url, store=str(site.store))
    with closing(State(settings, GatewaySettings())) as gateway:
        yield gateway


def test_a_lone_tenant_has_nearly_all_and_each_newcomer_has_some():
    shares = Shares(32)
    assert [sum(shares.take(name, 1) for _ in range(99)) for name in "abcd"] == [28, 3, 1, 1]


def test_a_share_that_was_granted_to_a_request_as_it_was_cut_is_given_back(state):
    shares = Shares(1)

    async def cut():
        assert shares.take("", 1)
        waiting = asyncio.create_task(state.visit.take(shares, 1))
        await asyncio.sleep(0)
        shares.give_back("", 1)
        waiting.cancel()
        await asyncio.wait([waiting])

    asyncio.run(cut())
    assert shares.take("", 1)


@pytest.mark.parametrize("kind", ["call", "transfer", "copy"])
def test_a_tenant_never_holds_every_thread_even_by_requests_that_were_cut(state, kind):
    release, began = threading.Event(), threading.Event()

    async def work(account, what):
        with Visit(state.buffers, account=account).begun():
            return await getattr(state, kind)(what)

    async def crowd():
        for _ in range(40):
            task = asyncio.create_task(work("acme", lambda: (began.set(), release.wait())))
            await asyncio.sleep(0.002)
            await asyncio.to_thread(began.wait)
            task.cancel()
        return await work("zenith", lambda: "served")

    try:
        assert asyncio.run(asyncio.wait_for(crowd(), WAIT)) == "served"
    finally:
        release.set()


@pytest.mark.parametrize("what", ["file", "result", "long result", "log"])
def test_unread_answers_are_bounded_and_hold_up_no_other_tenant(site, hand, zenith, what):
    key = site.key()
    acme, small = site.http(key), upload(zenith, b"hi")
    if what == "file":
        route, path = "/v1/files/{id}", f"/v1/files/{upload(acme, bytes(12 * MIB))}"
    else:
        route = "/v1/jobs/{id}/logs" if what == "log" else "/v1/jobs/{id}"
        path = route.format(id=submit(acme)) + "?follow=false" * (what == "log")
        finish(hand.begin(), bytes(1_000_000 if what == "result" else 2 * MIB))
    with ExitStack() as stack:
        readers = [stack.enter_context(raw(site, f"GET {path}", key)) for _ in range(60)]
        until(lambda: sum(map(answered, readers)) >= 4)
        # Each round lets the gateway begin more of the answers, if nothing bounds them.
        for _ in range(40):
            assert zenith.get(f"/v1/files/{small}").content == b"hi"
        assert sum(map(answered, readers)) <= 30
    until(lambda: len(logged(site, key, route)) == 60, "those in line to leave too")
    assert acme.get(path).status_code == 200


def test_a_reader_that_stalls_is_dropped(site, hand):
    env = site.env | {"GOLDCAGE_LOG_LEVEL": "debug"}
    with Gateway(site.fleet, env, write_timeout=0.1) as gateway, ExitStack() as stack:
        acme = site.http(key := site.key())
        job_id, file = submit(acme), upload(acme, bytes(12 * MIB))
        finish(hand.begin(), bytes(2 * MIB))
        routes = {"/v1/files/{id}": file, "/v1/jobs/{id}": job_id, "/v1/jobs/{id}/logs": job_id}
        for route, name in routes.items():
            stack.enter_context(raw(gateway, f"GET {route.format(id=name)}", key))
        until(lambda: all(logged(gateway, key, route) for route in routes), "each to be dropped")


@pytest.mark.parametrize("ending", ["hang-up", "revocation"])
def test_a_batch_stops_with_its_caller(site, ledger, ending):
    key = site.key()
    action = HELLO | {"files": {"f": {"upload": upload(site.http(key), bytes(2 * MIB))}}}
    body = json.dumps({"actions": [action] * 1000}).encode()
    with raw(site, "POST /v1/batches", key, Content_Length=len(body)) as connection:
        connection.sendall(body)
        until(lambda: next(ledger.admin.jobs(), None))
        if ending == "hang-up":
            connection.close()
        else:
            site.revoke(key)
        (request,) = until(lambda: logged(site, key, "/v1/batches"))
    assert request["status"] == (400 if ending == "hang-up" else 401)
    assert len(list(ledger.admin.jobs())) < 1000


def test_a_copy_stops_part_way_when_its_caller_goes(state, acme):
    given = HELLO | {"stdin": {"upload": upload(acme, bytes(3 * MIB))}}
    visit, copied = Visit(state.buffers), []

    def copy():
        for piece in to_action(state, Caller("acme", False, "", None), given).stdin.pieces():
            copied.append(piece)
            visit.link.lost = True

    with visit.begun(), pytest.raises(ClientDisconnect):
        asyncio.run(state.copy(copy))
    assert len(copied) == 1


def test_no_index_makes_one_request_cost_redis_more_than_a_mib(site, acme, hand):
    def place(index):
        return acme.post("/v1/batches", json={"name": "b", "actions": [HELLO], "indexes": [index]})

    assert "far past" in problem(place(MAX_GAP + 2), 422, "invalid")
    job_id = place(MAX_GAP + 1).json()["jobs"][0]["id"]
    hand.echo()
    results = [{"id": job_id, "index": index} for index in (49_999_999, MAX_GAP + 1)]
    assert acme.post("/v1/batches/delivered", json={"name": "b", "results": results}).is_success
    assert 0 < site.redis.client.memory_usage("goldcage:batch:acme:b:done") <= 1.01 * MIB
