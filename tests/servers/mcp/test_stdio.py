"""`goldcage mcp`, as a client starts it."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from tests.support.agents import COMMAND, Conversation, over_stdio, say, three_steps
from tests.support.cli import Cli
from tests.support.processes import descendants, named, wait_until_gone
from tests.support.waiting import WAIT

pytestmark = pytest.mark.anyio


def message(method, id=None, **params):
    return json.dumps(
        {"jsonrpc": "2.0", "method": method, "params": params} | ({"id": id} if id else {})
    )


HELLO = message(
    "initialize",
    1,
    protocolVersion="2025-06-18",
    capabilities={},
    clientInfo={"name": "t", "version": "1"},
)


async def test_a_task_of_three_steps(shared, tenant, sessions):
    env = shared.env | {"GOLDCAGE_MCP_MEMORY_MB": "200", "GOLDCAGE_MCP_DISK_MB": "100"}
    async with over_stdio(env, "--tenant", tenant, "--memory-mb", "300", mode="legacy") as client:
        await client.list_tools()
        assert not sessions.all()
        await three_steps(client)
    assert [(each.state, each.memory_mb, each.disk_mb) for each in sessions.all()] == [
        ("closed", 300, 100)
    ]


@pytest.mark.needs_setup
async def test_with_no_fleet_it_starts_one_and_takes_it_away(tmp_path):
    before = set(psutil.Process().children())
    async with over_stdio(Cli(tmp_path).env) as client:
        mine = await Conversation.open(client)
        assert await say(mine, "run_shell", command="whoami") == "sandbox"
        (server,) = set(psutil.Process().children()) - before
        started = [server, *descendants(server)]
        assert named(started, "redis-server")
    wait_until_gone(started, "the private fleet's end")


@pytest.mark.parametrize("ending", ["end of input", "signal", "end of output"])
def test_it_writes_only_protocol_and_destroys_a_busy_sandbox(shared, tenant, sessions, ending):
    def call(id, command):
        return message("tools/call", id, name="run_shell", arguments={"command": command})

    with subprocess.Popen(
        [*COMMAND, "--tenant", tenant],
        env=os.environ | shared.env | {"GOLDCAGE_LOG_LEVEL": "debug"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        bufsize=0,
    ) as server:
        try:
            lines = [HELLO, "", "not JSON s3cret", message("notifications/initialized")]
            server.stdin.write(
                "\r\n".join([*lines, call(2, "echo s3cret"), ""]).encode("utf-8-sig")
            )
            while (reply := json.loads(server.stdout.readline()))["id"] != 2:
                pass
            assert reply["result"]["content"][0]["text"] == "s3cret"
            server.stdin.write(f"{call(3, 'sleep 600')}\n".encode())
            sessions.wait_for_a_step()
            if ending == "signal":
                server.send_signal(signal.SIGTERM)
            elif ending == "end of input":
                server.stdin.close()
            else:
                server.stdout.close()
                server.stdin.write(f"{message('ping', 4)}\n".encode())
            assert server.wait(WAIT) == 0
        finally:
            server.kill()
        if not server.stdout.closed:
            assert all(json.loads(line)["jsonrpc"] == "2.0" for line in server.stdout)
        assert b"s3cret" not in server.stderr.read()
    assert sessions.states() == ["closed"]


def test_a_wrong_flag_is_refused_before_anything_is_served(shared):
    ran = subprocess.run(
        [*COMMAND, "--profile", "lsted"],
        env=os.environ | shared.env,
        input=HELLO,
        capture_output=True,
        text=True,
    )
    assert (ran.returncode, ran.stdout) == (1, "")
    assert "did you mean 'listed'" in ran.stderr
