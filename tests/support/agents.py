"""The official MCP client, on each transport, and a look at what it leaves in the ledger."""

import sys
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.waiting import WAIT, until

COMMAND = [sys.executable, "-m", "goldcage_infra", "mcp"]


def over_stdio(env, *flags, **options):
    server = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], *flags], env={"GOLDCAGE_CONFIG": "/dev/null", **env}
    )
    return Client(server, **options)


@asynccontextmanager
async def over_http(url, key, **options):
    headers = {"Authorization": f"Bearer {key}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=WAIT, trust_env=False, verify=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client


async def say(client, tool, *, failed=False, **arguments):
    """The text of a call's reply."""
    reply = await client.call_tool(tool, arguments)
    assert reply.is_error == failed, reply.content
    return reply.content[0].text


class Conversation:
    """Stands for a client, and gives one sandbox's handle with every call."""

    def __init__(self, client, handle):
        self.client, self.handle = client, handle

    @classmethod
    async def open(cls, client):
        reply = await client.call_tool("open_sandbox", {})
        assert not reply.is_error, reply.content
        handle = reply.meta["goldcage/sandbox"]
        assert reply.content[0].text.endswith(handle)
        return cls(client, handle)

    async def call_tool(self, tool, arguments, **options):
        return await self.client.call_tool(tool, {"sandbox": self.handle, **arguments}, **options)


async def three_steps(client):
    """Write a program, run it, and go on from its result."""
    await say(client, "write_file", path="src/sums.py", content="print(sum(range(10)))\n")
    assert await say(client, "run_shell", command="python3 src/sums.py | tee total") == "45"
    await say(client, "run_python", code="total = int(open('total').read())")
    assert await say(client, "run_python", code="total * 2") == "[value]\n90"
    assert await say(client, "read_file", path="total") == "45\n"
    assert await say(client, "list_files") == "src/\ntotal (3 bytes)"


class Sessions:
    """A tenant's sessions, as the ledger has them."""

    def __init__(self, ledger, tenant):
        self.ledger, self.tenant = ledger, tenant

    def all(self):
        return self.ledger.sessions.page(tenant=self.tenant).items

    def states(self):
        return sorted(each.state for each in self.all())

    def wait_for_a_step(self):
        def running():
            jobs = self.ledger.admin.page(tenant=self.tenant, status="running").items
            return [job for job in jobs if job.op in (None, "start")]

        return until(running, "a running step")[0]
