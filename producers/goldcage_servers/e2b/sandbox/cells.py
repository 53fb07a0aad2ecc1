"""`run_code`: a cell of the session, answered as one JSON object on each line."""

import json
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from pydantic import Field
from starlette.responses import Response

from goldcage import AsyncJob, Result, Status
from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import STREAMS
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox import contexts
from goldcage_servers.e2b.sandbox.calls import sandbox_route
from goldcage_servers.e2b.sandbox.rich_results import results_of
from goldcage_servers.e2b.sandbox.streams import with_ticks
from goldcage_servers.e2b.sandboxes import Sandbox
from goldcage_servers.e2b.tenancy import behind
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.streaming import stream

MAX_OUTPUT = 8 * MIB
UNFINISHED_LINE = 0.5
"""Seconds for which output waits for the end of its line. Callers take each piece for lines."""
LONGEST_LINE = 64 << 10


class Execute(Asked):
    code: str
    language: str = ""
    context_id: str = Field(default="", alias="context_id")
    env_vars: dict[str, str] = Field(default={}, alias="env_vars")


async def execute(sandbox: Sandbox) -> Response:
    tenancy, asked = sandbox.tenancy, await Execute.in_body(sandbox.tenancy.request)
    if asked.context_id and asked.language:
        raise Problem(400, "give a context or a language, and not both")
    context_id = asked.context_id or contexts.language_of(asked.language or contexts.PYTHON)
    context = await contexts.find(sandbox, context_id)
    context = context.model_copy(update={"executions": context.executions + 1})
    await contexts.keep(sandbox, context)
    profile = tenancy.profile(sandbox.info.profile)
    wanted = {"timeout": tenancy.settings.cell_timeout, "max_output": MAX_OUTPUT}
    ceilings = profile.ceilings if profile else {}
    limits = {name: min(most, ceilings.get(name, most)) for name, most in wanted.items()}
    env = sandbox.environment(sandbox.info.user) | asked.env_vars
    job = await sandbox.session.submit(context.action(asked.code, env=env, **limits))
    source = _lines(sandbox, job, context.executions)
    return await stream(source, "application/x-ndjson", {"X-Accel-Buffering": "no"}, holds=0)


async def _lines(sandbox: Sandbox, job: AsyncJob, count: int) -> AsyncGenerator[bytes, None]:
    """Yields the cell's output and results. A fault of ours breaks the stream off."""
    gateway, result = sandbox.tenancy.gateway, None
    try:
        with gateway.streams.counted(gateway.visit.account):
            yield _line("number_of_executions", execution_count=count)
            async with aclosing(_output(job)) as output:
                async for line in output:
                    yield line
        result = await job.result()
    finally:
        if not result:  # Hanging up is how the SDKs interrupt a cell.
            behind(job.cancel())
    if result.status != Status.SUCCEEDED:
        (await sandbox.session.info()).check()
    yield await gateway.transfer(lambda: b"".join(_ending(result)))


async def _output(job: AsyncJob) -> AsyncGenerator[bytes, None]:
    held = dict.fromkeys(STREAMS, "")
    async with aclosing(with_ticks(job.logs(follow=True), UNFINISHED_LINE)) as chunks:
        async for chunk in chunks:
            if chunk:
                text = held[chunk.stream] + chunk.text
                end = len(text) if len(text) > LONGEST_LINE else max(map(text.rfind, "\r\n")) + 1
                ready, held[chunk.stream] = {chunk.stream: text[:end]}, text[end:]
            else:
                ready, held = held, dict.fromkeys(STREAMS, "")
            for name, text in ready.items():
                if text:
                    yield _printed(name, text)
    for name, text in held.items():
        if text:
            yield _printed(name, text)


def _ending(result: Result) -> Iterator[bytes]:
    for name in STREAMS:
        if cut := result.cuts.get(name):
            yield _printed(
                "stderr", f"[{cut.size:,} bytes in the middle of {name} were left out]\n"
            )
    for each in results_of(result):
        yield _line("result", **each)
    if raised := result.exception:
        message = result.error if result.status == Status.TIMED_OUT else None
        value = message or raised.message
        yield _line("error", name=raised.name, value=value, traceback=raised.traceback)
    elif result.status != Status.SUCCEEDED:
        why = result.error or f"exit code {result.exit_code}"
        kind = "".join(word.title() for word in result.status.split("_"))
        yield _line("error", name=kind, value=why, traceback="")
    elif result.variables_lost:
        yield _printed("stderr", f"[{result.error}]\n")
    yield _line("end_of_execution")


def _printed(name: str, text: str) -> bytes:
    return _line(name, text=text, timestamp=time.time_ns())


def _line(type: str, **fields: Any) -> bytes:
    return json.dumps({"type": type, **fields}).encode() + b"\n"


ROUTES = [sandbox_route("POST", "/execute", execute)]
