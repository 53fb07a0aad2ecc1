"""The OpenAI Agents SDK, with a scripted model and no tracing."""

import asyncio
import runpy
import sys

import agents
import pytest
from agents.mcp import MCPServerStdio
from agents.testing import ScriptedModel, assistant_message, function_call

from tests.support.paths import CHECKOUT
from tests.support.waiting import WAIT

pytestmark = pytest.mark.usefixtures("found", "offline")

EXAMPLE = CHECKOUT / "examples/openai_agent.py"


@pytest.fixture(autouse=True)
def _no_tracing():
    agents.set_tracing_disabled(True)
    agents.set_trace_processors([])


def scripted(*cells, **more):
    calls = [[function_call("run_python", {"code": code, **more}, call_id=code)] for code in cells]
    return ScriptedModel([*calls, [assistant_message("done")]])


def outputs(model):
    seen = model.calls[-1].input
    return [each["output"] for each in seen if each.get("type") == "function_call_output"]


def test_the_example_shows_the_model_its_error_and_keeps_its_variables():
    example = runpy.run_path(str(EXAMPLE))
    model = example["agent"].model = scripted("x = 6", "x * y", "x * 7")
    assert asyncio.run(example["answer"]("What is 6 times 7?")) == "done"
    first, second, third = outputs(model)
    assert first == "succeeded"
    assert second.startswith("failed")
    assert "NameError: name 'y'" in second
    assert third == "succeeded\n42"


def test_its_mcp_client_can_use_our_server(shared):
    command = {
        "command": sys.executable,
        "args": ["-m", "goldcage_infra", "mcp"],
        "env": shared.env,
    }

    async def run():
        async with MCPServerStdio(command, client_session_timeout_seconds=WAIT) as server:
            handle = (await server.call_tool("open_sandbox", {})).meta["goldcage/sandbox"]
            model = scripted("x = 6", "x * 7", sandbox=handle)
            await agents.Runner.run(agents.Agent("a", model=model, mcp_servers=[server]), "?")
            await server.call_tool("close_sandbox", {"sandbox": handle})
        return model

    assert "42" in str(outputs(asyncio.run(run()))[-1])
