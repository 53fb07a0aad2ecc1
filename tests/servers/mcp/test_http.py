"""MCP at a gateway's /mcp, and `goldcage mcp` through a gateway."""

import json
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from goldcage import Action, Client
from goldcage_core.ledger.access import mcp_connections
from tests.support.agents import Conversation, over_http, over_stdio, say, three_steps
from tests.support.gateway import Gateway
from tests.support.waiting import WAIT, until

pytestmark = pytest.mark.anyio

ACCEPT = {"Accept": "application/json, text/event-stream"}
HELLO = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "t", "version": "1"},
}


def post(http, connection, method, id=1, **params):
    body = {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
    named = {"Mcp-Session-Id": connection} if connection else {}
    return http.post("/mcp", json=body, headers=ACCEPT | named)


def connect(http):
    return post(http, None, "initialize", **HELLO).headers["Mcp-Session-Id"]


def call(http, connection, command, id=1):
    return post(
        http, connection, "tools/call", id, name="run_shell", arguments={"command": command}
    )


def shell(http, connection, command, id=1):
    events = call(http, connection, command, id).raise_for_status().text
    return json.loads(events.rpartition("data: ")[2])["result"]["content"][0]["text"]


async def test_a_task_of_three_steps(pair, key, sessions):
    async with over_http(pair[0].url, key, mode="legacy") as client:
        await client.list_tools()
        assert not sessions.all()
        await three_steps(client)
    assert [(each.state, each.memory_mb) for each in sessions.all()] == [("closed", 200)]


async def test_the_command_works_through_a_gateway(pair, key, sessions):
    async with over_stdio(
        {"GOLDCAGE_URL": pair[0].url, "GOLDCAGE_KEY": key}, mode="legacy"
    ) as client:
        await three_steps(client)
        assert "No such file" in await say(client, "read_file", path="absent", failed=True)
        await say(client, "run_shell", command="read -r x; echo $((x * 7))", background=True)
        job = (await say(client, "check_job")).removeprefix("job=").partition(":")[0]
        said = await say(client, "check_job", job=job, input="6\n", wait=WAIT)
        assert said == "6\n42\n\nIt has finished."
    assert sessions.states() == ["closed"]


async def test_the_largest_reply_reaches_the_official_client(pair, key):
    async with over_http(pair[0].url, key, mode="legacy") as client:
        made = r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n'.ljust(550_000))"
        await say(client, "run_python", code=made)
        assert (await client.call_tool("read_file", {"path": "a.png"})).content[1].type == "image"


def test_a_revision_that_is_not_known_is_told_of_those_that_are(pair, key):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2099-01-01",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    headers = ACCEPT | {"MCP-Protocol-Version": "2099-01-01", "Mcp-Method": "tools/list"}
    answer = pair[0].http(key).post("/mcp", json=body, headers=headers)
    assert answer.status_code == 400
    assert "2026-07-28" in answer.json()["error"]["data"]["supported"]


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_a_page_may_call_only_from_a_listed_origin(pair, key, revision):
    def status(origin):
        headers = ACCEPT | {"Origin": origin, "MCP-Protocol-Version": revision}
        return pair[0].http(key).post("/mcp", json={}, headers=headers).status_code

    assert {status(each) for each in ("https://other.example", "null", pair[0].url)} == {403}
    assert status("https://listed.example") == 400


def test_any_gateway_serves_a_connection_and_each_has_its_own_sandbox(pair, key, sessions):
    one, two = (gateway.http(key) for gateway in pair)
    mine, other = connect(one), connect(one)
    with ThreadPoolExecutor() as threads:  # Both race to open its sandbox.
        list(threads.map(shell, (one, two), (mine, mine), ("touch a", "touch b"), (1, 2)))
    assert shell(two, mine, "echo *") == "a b"
    assert shell(two, other, "echo *") == "*"
    assert sessions.states().count("open") == 2
    assert two.delete("/mcp", headers={"Mcp-Session-Id": mine}).status_code == 204
    assert sessions.states().count("open") == 1
    assert call(one, mine, "true").status_code == 404


def test_a_connection_is_its_tenants_alone(pair, key, tenant, sessions):
    gateway = pair[0]
    http, revoked = gateway.http(key), gateway.key(tenant)
    gateway.revoke(revoked)
    mine = connect(http)
    shell(http, mine, "echo s3cret > file")
    strangers = {None: 401, revoked: 401, gateway.key("other"): 404}
    for stranger, status in (strangers | {gateway.key("default", operator=True): 404}).items():
        theirs = gateway.http(stranger)
        assert call(theirs, mine, "rm file").status_code == status
        assert theirs.delete("/mcp", headers={"Mcp-Session-Id": mine}).status_code == status
    assert shell(gateway.http(gateway.key(tenant)), mine, "cat file") == "s3cret"
    assert "s3cret" not in gateway.process.log


def test_a_call_is_cancelled_through_another_gateway(pair, key, sessions):
    one, two = (gateway.http(key) for gateway in pair)
    mine = connect(one)
    with ThreadPoolExecutor() as threads:
        slow = threads.submit(shell, one, mine, "sleep 600", 7)
        sessions.wait_for_a_step()
        assert post(two, mine, "notifications/cancelled", None, requestId=7).status_code == 202
        assert "cancelled" in slow.result(WAIT)
    post(two, mine, "notifications/cancelled", None, requestId=8)  # It overtook its call.
    assert "cancelled" in shell(one, mine, "sleep 600", 8)
    assert shell(one, mine, "echo on", 9) == "on"


def test_a_call_on_a_connection_outlasts_a_hang_up(pair, key, sessions):
    http = pair[0].http(key)
    mine = connect(http)
    shell(http, mine, "mkfifo go")
    params = {"name": "run_shell", "arguments": {"command": "cat go"}}
    body = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": params}
    with http.stream("POST", "/mcp", json=body, headers=ACCEPT | {"Mcp-Session-Id": mine}):
        step = sessions.wait_for_a_step()
    with Client(pair[0].url, key=key) as cage:
        cage.attach(step.session).start(Action.shell("echo >go"))
        assert cage.job(step.id).result(WAIT).status == "succeeded"


async def test_a_hang_up_cancels_a_call_that_has_no_connection(pair, key, sessions):
    async with over_http(pair[0].url, key, mode="2026-07-28") as client:
        mine = await Conversation.open(client)
        async with anyio.create_task_group() as group:
            group.start_soon(mine.call_tool, "run_shell", {"command": "sleep 600"})
            step = await anyio.to_thread.run_sync(sessions.wait_for_a_step)
            group.cancel_scope.cancel()
        assert await say(mine, "run_shell", command="echo on") == "on"
    assert sessions.ledger.results.standing(step.id).job.state == "cancelled"


def test_revoking_its_key_stops_a_call(pair, key, sessions):
    http = pair[0].http(key)
    params = {"name": "run_shell", "arguments": {"command": "sleep 600"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    with http.stream("POST", "/mcp", json=body, headers=ACCEPT | {"Mcp-Session-Id": connect(http)}):
        step = sessions.wait_for_a_step()
        pair[0].revoke(key)
        until(lambda: sessions.ledger.results.standing(step.id).job.state == "cancelled")


def test_a_loss_is_told_once_whichever_gateway_is_asked(pair, key, sessions):
    one, two = (gateway.http(key) for gateway in pair)
    mine = connect(one)
    shell(one, mine, "touch old")
    sessions.ledger.sessions.lose(sessions.all()[0].id, "its worker died")
    assert "its worker died), so this call was not carried out" in shell(two, mine, "touch new")
    assert shell(one, mine, "echo *").endswith("earlier one is here.\n\n*")


def test_bad_requests_are_refused_clearly(pair, key):
    http = pair[0].http(key)
    named = ACCEPT | {"Mcp-Session-Id": connect(http), "Content-Type": "application/json"}
    assert http.get("/mcp", headers=named).status_code == 405
    assert "initialize" in call(http, None, "true").json()["error"]["message"]
    assert call(http, f"{named['Mcp-Session-Id']}:calls", "true").status_code == 404
    for body in (b"", b"\xff", b"[]", b"7", b'{"method": "x", "params": 3}', b"[" * 100_000):
        assert 400 <= http.post("/mcp", content=body, headers=named).status_code < 500


def test_a_tenant_is_not_told_where_redis_is(redis_server, fleet):
    with Gateway(fleet) as gateway:
        http = gateway.http(gateway.key())
        mine = connect(http)
        # Opening a sandbox now fails with an error that names the server.
        redis_server.client.execute_command("ACL", "SETUSER", "default", "-incr", "-hincrby")
        said = shell(http, mine, "true")
        assert "could not serve this call" in said
        assert gateway.ledger.connection.address not in said


def test_the_stalest_connection_gives_way(sessions, tenant, monkeypatch):
    monkeypatch.setattr(mcp_connections, "MOST", 2)
    kept = mcp_connections.Connections(sessions.ledger.connection, tenant)
    made = [kept.open() for _ in range(5)]
    assert [kept.held(each) for each in made].count("") == 2
    assert kept.held(made[-1]) == ""
