"""Inspect's agent bridge, whose polls must run beside the agent that waits for them.

It runs at the highest of GOLDCAGE_TEST_RISKS, so the lab runs it on Firecracker.
"""

import pytest
from inspect_ai import Task, eval
from inspect_ai.agent import agent, sandbox_agent_bridge
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.util import sandbox

from goldcage import AsyncClient
from goldcage.inspect_ai import GoldcageSandbox
from goldcage.inspect_ai.config import Config
from tests.adapters.inspect_ai.test_eval import _private_folders as _private_folders
from tests.adapters.inspect_ai.test_eval import scripted
from tests.support.gateway import Gateway
from tests.support.waiting import SLOWNESS, WAIT
from tests.workers.sessions.support import RISKS, RUNTIMES, rigged

AGENT = """
import http.client, json, subprocess, sys, time

def ask(messages):
    schema = {"type": "object", "properties": {"command": {"type": "string"}}}
    tool = {"name": "bash", "description": "Runs a command.", "parameters": schema}
    tools = [{"type": "function", "function": tool}]
    body = json.dumps({"model": "inspect", "messages": messages, "tools": tools})
    while True:
        bridge = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
        headers = {"Content-Type": "application/json"}
        try:
            bridge.request("POST", "/v1/chat/completions", body, headers)
        except ConnectionRefusedError:  # Inspect does not wait for its proxy to listen.
            time.sleep(0.2)
        else:
            return json.load(bridge.getresponse())["choices"][0]["message"]

messages = [{"role": "user", "content": sys.argv[2]}]
while calls := (reply := ask(messages)).get("tool_calls"):
    command = json.loads(calls[0]["function"]["arguments"])["command"]
    output = subprocess.getoutput(command)
    messages += [reply, {"role": "tool", "tool_call_id": calls[0]["id"], "content": output}]
print(reply["content"])
"""


@agent
def command_line_agent(url, key):
    """Runs the agent in one blocking `exec` through `url`, which Inspect's polls do not use."""

    async def execute(state):
        async with AsyncClient(url, key=key) as cage, sandbox_agent_bridge(state) as bridge:
            session = await cage.attach(sandbox().as_type(GoldcageSandbox).session.id)
            argv = ["python3", "-c", AGENT, str(bridge.port), state.messages[-1].text]
            ran = await GoldcageSandbox(session, Config()).exec(argv, timeout=int(3 * WAIT))
            assert (ran.stdout, ran.stderr) == ("42\n", "")
        return bridge.state

    return execute


@pytest.mark.timeout(600 * SLOWNESS)  # Inspect's tools are 15 MB to unpack and start.
@pytest.mark.usefixtures("base_image", "offline")  # They come in its wheel, for glibc.
def test_an_agent_in_the_sandbox_reaches_a_scripted_model(tmp_path, monkeypatch):
    risk = "high" if "high" in RISKS else "medium"
    with rigged(risk, tmp_path) as rig, Gateway(rig.fleet) as one, Gateway(rig.fleet) as other:
        rig.worker()
        monkeypatch.setenv("GOLDCAGE_URL", one.url)
        monkeypatch.setenv("GOLDCAGE_KEY", key := one.key())
        task = Task(
            [Sample("Multiply.", target="42", files={"factor": "6"})],
            solver=command_line_agent(other.url, key),
            scorer=includes(),
            sandbox=("goldcage", {"risk": risk}),
        )
        model = scripted(("bash", {"command": "echo $(($(cat factor) * 7))"}))
        (log,) = eval(task, model, display="none")
        assert log.status == "success", log.error
        assert log.samples[0].scores["includes"].value == "C"
        (session,) = rig.ledger.sessions.page().items
        assert (session.runtime, session.state) == (RUNTIMES[risk], "closed")
