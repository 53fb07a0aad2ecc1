"""What adapters, such as the MCP server and Inspect's provider, all need of a session."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

import anyio
import tenacity

from goldcage import Action, AsyncClient, AsyncJob, AsyncSession
from goldcage._backends import leaving
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction, Overloaded

T = TypeVar("T")
Limits = Mapping[str, Any]

logger = logging.getLogger(__name__)

_PAGE = 500
"""The gateway's largest, and more than a session may have of steps or of processes."""
_ENDINGS = {Status.TIMED_OUT: "expired", Status.DENIED: "lost"}
"""The end of a session stops a command with a status that reads as the command's own."""


class SandboxLost(GoldcageError):
    """A sandbox is gone, or a command's result is, so the command must not be judged."""

    retryable = True


async def in_passing(work: Awaitable[object]) -> None:
    """Clears up, even in a task that is being cancelled. Through an outage it goes on behind."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([leaving.behind(work)], timeout=leaving.LINGER)


@asynccontextmanager
async def cancelled_if_left(job: AsyncJob) -> AsyncIterator[None]:
    """Cancels the job if its caller is cancelled or fails, as nobody else would."""
    try:
        yield
    except BaseException:
        await in_passing(job.cancel())
        raise


async def job_summary(job: AsyncJob) -> JobSummary:
    return await job._driver.call(job._backend.summary, job.id)


async def unfinished_jobs(session: AsyncSession) -> list[JobSummary]:
    """Lists a session's queued and running jobs, oldest first."""
    driver, found = session._driver, {}
    for status in (Status.QUEUED, Status.RUNNING):  # In this order, one that starts is not missed.
        for job in await driver.call(driver.backend.jobs, session.id, status, _PAGE):
            found[job.id] = job
    return sorted(found.values(), key=lambda job: job.created_at)


async def open_session(
    cage: AsyncClient, given: Mapping[str, Any], *, idle: float, lifetime: float
) -> AsyncSession:
    """Opens a session with the options that were `given`, which are honoured or refused.

    `idle` and `lifetime` are the adapter's own choice, which yields to those and to the profile.
    """

    async def lasting(seconds: float) -> AsyncSession:
        # If the given `idle` does not fit, the profile's refusal says so best.
        fits = given.get("idle", 0) <= seconds
        times = {"idle": min(idle, seconds), "lifetime": seconds if fits else None}
        options: dict[str, Any] = {**times, **given}
        return await cage.session(**options)

    if "lifetime" in given:
        return await lasting(given["lifetime"])
    return await within_ceiling("lifetime", max(lifetime, given.get("idle", 0)), lasting)


async def within_ceiling(name: str, wanted: float, work: Callable[[float], Awaitable[T]]) -> T:
    """Does `work` with the limit that is wanted, or with the profile's ceiling if that is lower."""
    return await within_ceilings({name: wanted}, lambda limits: work(limits[name]))


async def within_ceilings(wanted: Limits, work: Callable[[Limits], Awaitable[T]]) -> T:
    while True:
        try:
            return await work(wanted)
        except InvalidAction as refusal:
            wanted = lowered(wanted, refusal)


def lowered(limits: Limits, refusal: InvalidAction) -> Limits:
    """Brings down the limit that a profile refused. Any other refusal is raised again.

    Frameworks choose generous limits unasked. Through a gateway, only a refusal shows the ceiling.
    """
    name = refusal.field or ""
    if not refusal.ceiling or limits.get(name, 0) <= refusal.ceiling:
        raise refusal
    return {**limits, name: refusal.ceiling}


def _warn(state: tenacity.RetryCallState) -> None:
    if state.attempt_number == 10 and state.outcome:
        logger.warning("Waiting for room in Goldcage: %s", state.outcome.exception())


WHILE_FULL: Mapping[str, Any] = {
    "retry": tenacity.retry_if_exception_type(Overloaded),
    "wait": tenacity.wait_random_exponential(0.1, 5),
    "before_sleep": _warn,
}
"""For tenacity. What a full queue or a quota refused was not accepted, so it may be sent again."""


async def when_there_is_room(work: Callable[[], Awaitable[T]]) -> T:
    """Repeats `work` while the fleet is full."""
    async for attempt in tenacity.AsyncRetrying(**WHILE_FULL):
        with attempt:
            value = await work()
    return value


async def run_process(
    session: AsyncSession, make: Callable[..., Action], *, timeout: float, max_output: int
) -> Result:
    """Runs the action that `make` gives for those limits, once, beside any others.

    The result is the command's own doing, or else this raises.
    """

    async def run(limits: Limits) -> Result:
        try:
            process = await when_there_is_room(partial(session.start, make(**limits)))
        except InvalidAction as refusal:
            if not refusal.job_id:
                raise
            process = await session.process(refusal.job_id)  # Its result says whose fault it was.
        async with cancelled_if_left(process):
            return await when_there_is_room(process.result)

    result = await within_ceilings({"timeout": timeout, "max_output": max_output}, run)
    if result.status == Status.DENIED and (result.error or "").startswith("max_output:"):
        # The session's other processes hold all its room for more than the usual output.
        result = await within_ceilings({"timeout": timeout}, run)
    return own_result(result, await session.state() if result.error else None)


def own_result(result: Result, state: str | None) -> Result:
    """Gives a command's result back, or raises `SandboxLost` if it is not the command's doing.

    `state` is its session's, and is needed only if the result has an `error`.
    """
    if result.error and state and _ENDINGS.get(result.status) == state:
        raise SandboxLost(f"the command was stopped: {result.error}")
    exited = result.exit_code is not None and result.status in (Status.SUCCEEDED, Status.FAILED)
    if exited or result.status in (Status.TIMED_OUT, Status.OUT_OF_MEMORY, Status.DENIED):
        return result
    why = f": {result.error}" if result.error else ""
    raise SandboxLost(f"the command ended {result.status}{why}")


def as_from_a_shell(result: Result) -> tuple[int, str, str]:
    """Gives the exit code, stdout and stderr of an `own_result`, with all else said in them."""
    stdout, stderr = _with_cut_marked(result, "stdout"), _with_cut_marked(result, "stderr")
    code, remark = {
        Status.TIMED_OUT: (124, "The command timed out.\n"),
        Status.DENIED: (126, f"{result.error}\n"),
        Status.OUT_OF_MEMORY: (137, "Killed: the sandbox ran out of memory\n"),
    }.get(result.status, (result.exit_code or 0, ""))
    return code, stdout, stderr + remark


def _with_cut_marked(result: Result, stream: str) -> str:
    data: bytes = getattr(result, stream)
    if cut := result.cuts.get(stream):
        mark = f"\n[{cut.size:,} bytes were dropped here]\n".encode()
        data = data[: cut.offset] + mark + data[cut.offset :]
    return data.decode(errors="replace")
