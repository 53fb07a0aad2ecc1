"""Sandboxes that calls name by a handle, as revision 2026-07-28 needs."""

import asyncio
import re

import pytest

from goldcage import AsyncClient
from goldcage_core.ledger.access.mcp_handles import HandleCount
from tests.support.agents import Conversation, over_http, over_stdio, say, three_steps
from tests.support.gateway import Gateway
from tests.support.waiting import until

pytestmark = [pytest.mark.anyio, pytest.mark.usefixtures("sessions")]

MODERN = "2026-07-28"


@pytest.mark.parametrize("mode", [MODERN, "legacy"])
async def test_conversations_on_one_client_share_nothing(connect, mode):
    async with connect(mode=mode) as client:
        one, two = await Conversation.open(client), await Conversation.open(client)
        await three_steps(one)
        assert await say(two, "list_files") == "[The folder is empty.]"
        assert "NameError" in await say(two, "run_python", code="total", failed=True)


@pytest.mark.parametrize(
    ("options", "needed"),
    [({"mode": MODERN}, True), ({"handles": "always"}, True), ({}, False)],
)
async def test_only_a_connection_may_do_without_a_handle(connect, sessions, options, needed):
    async with connect(**options) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert ("sandbox" in tools["list_files"].input_schema["required"]) == needed
        assert "1800 seconds unused" in tools["open_sandbox"].description
        said = await say(client, "list_files", sandbox="", failed=needed)
    assert ("call open_sandbox first" in said) == needed
    assert len(sessions.all()) == (not needed)


async def test_a_model_is_told_that_a_new_sandbox_lacks_what_its_program_laid_out(connect):
    async with connect() as client:
        await say(client, "write_file", path="task", content="")
        assert "its files are not here" in await say(client, "open_sandbox")


async def test_with_handles_off_a_client_has_one_sandbox_until_it_leaves(shared, tenant, sessions):
    env = shared.env | {"GOLDCAGE_MCP_HANDLES": "never"}
    with Gateway(shared, env) as gateway:
        clients = over_stdio(env, "--tenant", tenant), over_http(gateway.url, gateway.key(tenant))
        for each, version in zip(clients, (MODERN, "2025-11-25"), strict=True):
            async with each as client:
                assert client.protocol_version == version
                told = f"{client.instructions} {(await client.list_tools()).model_dump_json()}"
                assert not re.search('handle|_sandbox|"sandbox"', told)
                await three_steps(client)
    assert sessions.states() == ["closed", "closed"]


async def test_a_handle_works_at_any_gateway_and_in_any_process(pair, key, shared, tenant):
    async with over_stdio(shared.env, "--tenant", tenant, mode=MODERN) as client:
        handle = (first := await Conversation.open(client)).handle
        await say(first, "run_python", code="seen = []")
    for gateway, mode in zip((*pair, pair[0]), (MODERN, "auto", "legacy"), strict=True):
        async with over_http(gateway.url, key, mode=mode) as client:
            code = f"seen.append({client.protocol_version!r}); seen"
            said = await say(Conversation(client, handle), "run_python", code=code)
    assert said == f"[value]\n{[MODERN, MODERN, '2025-11-25']}"
    assert handle[-24:] not in "".join(each.log for each in shared.processes)


async def test_a_handle_is_its_tenants_and_cannot_be_made_from_an_id(pair, key, sessions):
    async with over_http(pair[0].url, key) as client, AsyncClient(pair[0].url, key=key) as cage:
        mine, plain = await Conversation.open(client), await cage.session(memory_mb=200)
        assert mine.handle[-24:] not in repr(sessions.all())
        wrong = (mine.handle[:-24] + "0" * 24, f"sb1_{plain.id}{mine.handle[-24:]}", plain.id, "é")
        refusals = {await say(client, "close_sandbox", sandbox=each, failed=True) for each in wrong}
    for stranger in (pair[0].key("other"), pair[0].key("default", operator=True)):
        async with over_http(pair[1].url, stranger) as client:
            refusals.add(await say(client, "close_sandbox", sandbox=mine.handle, failed=True))
    (said,) = refusals
    assert "no sandbox has that handle" in said
    assert sessions.states() == ["open", "open"]


async def held_to_two(one, other, sessions):
    replies = await asyncio.gather(
        *(client.call_tool("open_sandbox", {}) for client in (one, other, one, other))
    )
    refused = [each.content[0].text for each in replies if each.is_error]
    assert ["2 are open already" in each for each in refused] == [True, True]
    assert sessions.states() == ["open", "open"]
    handle = next(each.meta["goldcage/sandbox"] for each in replies if not each.is_error)
    await say(other, "close_sandbox", sandbox=handle)
    await Conversation.open(one)
    assert sessions.states() == ["closed", "open", "open"]


async def test_a_tenants_handles_are_counted_across_gateways(pair, key, sessions):
    async with over_http(pair[0].url, key) as one, over_http(pair[1].url, key) as other:
        await held_to_two(one, other, sessions)


async def test_a_process_counts_its_own(connect, sessions):
    async with connect(max_handles=2) as client:
        await held_to_two(client, client, sessions)


async def test_an_opening_that_failed_keeps_no_place(connect):
    async with connect(risk="high", wait=0.1, max_handles=1) as client:
        for _ in range(2):
            assert "No sandbox was free" in await say(client, "open_sandbox", failed=True)


def test_nor_does_one_whose_gateway_died(sessions, tenant):
    count = HandleCount(sessions.ledger.connection, tenant)
    assert count.take("abandoned", 1, 0.05)
    until(lambda: count.take("next", 1, 600))
    assert count.take("next", 1, 600)
    assert not count.take("third", 1, 600)


async def test_a_handle_ends_with_its_sandbox_and_never_names_another(connect, sessions):
    async with connect(mode=MODERN, idle=2) as client:
        mine = await Conversation.open(client)
        until(lambda: sessions.states() == ["expired"], "the expiry")
        for _ in range(2):
            said = await say(mine, "run_shell", command="true", failed=True)
            assert re.search("expired.*was not carried out.*Call open_sandbox", said)
    assert sessions.states() == ["expired"]


async def test_parallel_calls_with_a_handle_run_in_the_order_they_came(connect):
    async with connect() as client:
        mine, calls = await Conversation.open(client), []
        for n in range(5):
            calls += [
                say(mine, "write_file", path="n", content=f"{n}"),
                say(mine, "run_shell", command="cat n"),
            ]
        assert (await asyncio.gather(*calls))[1::2] == list("01234")
