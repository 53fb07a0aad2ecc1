"""Runs the model's commands, and answers for each by the time that its call is due."""

from collections.abc import Callable
from contextlib import suppress

import anyio

from goldcage import AsyncJob, AsyncProcess
from goldcage.adapter_tools import cancelled_if_left, job_summary, unfinished_jobs, within_ceiling
from goldcage_core.contract.action import Action
from goldcage_core.contract.ids import checked
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.operations import Start
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import (
    InvalidAction,
    JobNotFound,
    Unavailable,
    WaitTimeout,
)
from goldcage_servers.mcp import sizing, wording
from goldcage_servers.mcp.calls import ToolCall
from goldcage_servers.mcp.output import LAST_LOOK, Output
from goldcage_servers.mcp.replies import Refusal, Reply, displayed_text

GLANCE = 2.0
"""Seconds that a background command is given to say something, or to fail."""
SHORT_TIMEOUT = 60.0
"""Tried in place of a default timeout that the policy's rules refuse."""
_COMMANDS = (None, Start.name)
"""The `op` of a step that runs an action, and of a process."""
_TERMINAL = (200, 50)
_PLAIN = {
    # A model reads lines: it wants neither a pager nor a program that paints the screen.
    "TERM": "dumb",
    "PAGER": "cat",
    "GIT_PAGER": "cat",
}


async def run_step(call: ToolCall, make: Callable[..., Action], asked: float | None) -> Reply:
    chosen = asked or "timeout" in call.settings.model_fields_set

    async def run(timeout: float) -> Reply:
        # A rule's refusal does not say whether the timeout was its cause.
        may_lower = not chosen and timeout > SHORT_TIMEOUT
        try:
            async with call.in_time():
                job = await call.session.submit(make(timeout=timeout))
        except InvalidAction as refusal:
            if refusal.ceiling or not may_lower:
                raise
            return await run(SHORT_TIMEOUT)
        reply = await _new(call, job, call.due, timeout)
        reply.overdue = bool(reply.facts)
        return await run(SHORT_TIMEOUT) if may_lower and reply.denied else reply

    return await within_ceiling("timeout", _allowed(call, asked) or call.settings.timeout, run)


async def start(call: ToolCall, make: Callable[..., Action], asked: float | None) -> Reply:
    """Starts a process on a terminal, where programs prompt, and hold back no output."""
    action = make(env=_PLAIN, timeout=asked) if _allowed(call, asked) else make(env=_PLAIN)
    async with call.in_time():
        process = await call.session.start(action, tty=_TERMINAL)
    return await _new(call, process, _soon(call, GLANCE), asked)


async def find(call: ToolCall, job_id: str) -> AsyncJob:
    """Gives a job of this call's sandbox, and never another of the tenant's."""
    with suppress(JobNotFound):
        found = await job_summary(job := call.cage.job(checked(job_id)))
        if found.session == call.session.id and found.op in _COMMANDS:
            return await call.session.process(job_id) if found.op else job
    raise Refusal(wording.NO_SUCH_JOB)


async def unfinished(call: ToolCall) -> list[JobSummary]:
    return [job for job in await unfinished_jobs(call.session) if job.op in _COMMANDS]


async def check(call: ToolCall, job: AsyncJob, cursor: str, wait: float | None) -> Reply:
    """Waits for a job of an earlier call. It goes on if this call is cancelled."""
    reply = await _answer(call, job, cursor, call.due if wait is None else _soon(call, wait), None)
    if not (reply.facts or reply.failed):
        reply.paragraphs.append("It has finished.")
    return reply


def _allowed(call: ToolCall, asked: float | None) -> float | None:
    if asked and asked > (limit := call.settings.timeout):
        raise InvalidAction(f"the operator allows at most {limit:g} seconds", field="timeout")
    return asked


def _soon(call: ToolCall, seconds: float) -> float:
    return min(call.due, anyio.current_time() + seconds)


async def _new(call: ToolCall, job: AsyncJob, until: float, timeout: float | None) -> Reply:
    """Answers for a job of this call's, which is cancelled if the model will not hear of it."""
    async with cancelled_if_left(job):
        if call.accepted:
            with suppress(Unavailable):  # An outage is no reason to lose the command.
                await call.accepted(job.id)
        reply = await _answer(call, job, "", until, timeout)
    if not reply.paragraphs:
        reply.paragraphs.append("It ran, and printed nothing.")
    return reply


async def _answer(
    call: ToolCall, job: AsyncJob, cursor: str, until: float, timeout: float | None
) -> Reply:
    new = Output.after(cursor)
    if result := await _result(call, job, until):
        return await _ended(call, result, new, timeout)
    await new.add_so_far(job)
    reply = Reply([], facts={"job": job.id, "cursor": new.cursor})
    # A running step would hold up the saving of its own output.
    background = isinstance(job, AsyncProcess)
    await reply.add(new.texts, call.settings.reply_chars, call.session if background else None)
    if new.skipped:
        reply.paragraphs.append(wording.skipped(new.skipped))
    other = None if background else await call.in_the_way()
    waits_for = other if other != job.id else None
    reply.paragraphs.append(wording.unfinished(job.id, new.cursor, background, waits_for))
    return reply


async def _result(call: ToolCall, job: AsyncJob, until: float) -> Result | None:
    call.progress.job = job
    # When a gateway stops, or through an outage, the job goes on and can be asked for again.
    with anyio.CancelScope(deadline=until + LAST_LOOK), suppress(WaitTimeout, Unavailable):
        return await job.result(wait=max(0, until - anyio.current_time()))
    return None


async def _ended(call: ToolCall, result: Result, new: Output, timeout: float | None) -> Reply:
    reply = Reply(
        [],
        failed=result.status != Status.SUCCEEDED,
        denied=result.status == Status.DENIED,
        stopped=result.status not in (Status.SUCCEEDED, Status.FAILED),
    )
    omissions = wording.omissions(result, new.ends)
    new.add_result(result)
    texts = new.texts | {"display": displayed_text(result), "value": result.value or ""}
    await reply.add(texts, call.settings.reply_chars, call.session)
    reply.paragraphs += omissions
    reply.show_images(result)
    notes = [*wording.refused_hosts(result), wording.ending(result, timeout, call.settings)]
    reply.paragraphs += [sizing.visible(note) for note in notes if note]
    return reply
