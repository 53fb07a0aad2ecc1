"""An agent of the OpenAI Agents SDK whose Python runs in a sandbox.

With `goldcage dev` running, the `openai-agents` package installed and OPENAI_API_KEY set:

    python examples/openai_agent.py "What is the 1,000th prime?"
"""

import asyncio
import sys

from agents import Agent, RunContextWrapper, Runner, function_tool

from goldcage import Action, AsyncClient, AsyncSession


@function_tool
async def run_python(context: RunContextWrapper[AsyncSession], code: str) -> str:
    """Run Python as a notebook cell. Variables and files are kept between calls."""
    result = await context.context.run(Action.python(code, timeout=30, max_output=8000))
    parts = [result.status, result.error, result.stdout_text, result.stderr_text, result.value]
    return "\n".join(filter(None, parts))


agent = Agent(name="Analyst", instructions="Work out answers by running code.", tools=[run_python])


async def answer(question: str) -> str:
    async with AsyncClient() as cage, cage.session(risk="medium") as session:
        return (await Runner.run(agent, question, context=session)).final_output


if __name__ == "__main__":
    print(asyncio.run(answer(sys.argv[1])))
