"""What the model is told, in plain words: what happened, and what it can do next."""

import errno
from collections.abc import Mapping
from typing import Any

from goldcage_core.contract.options import USUAL_CWD, within
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import (
    FileError,
    GoldcageError,
    InvalidAction,
    Overloaded,
    Unavailable,
    WaitTimeout,
)
from goldcage_core.explain import quote
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.sizing import MAX_READ

SANDBOX_GONE = (
    "Its files, variables and background processes are gone. "
    "Your next call starts in a new, empty sandbox, so set up again what you need."
)
HANDLE_GONE = (
    "Its files, variables and background processes are gone. "
    "Call open_sandbox for a new, empty one, and set up again what you need."
)
NEEDS_HANDLE = (
    "This call was refused, and did not run: it names no sandbox. Give the handle from "
    "open_sandbox as `sandbox`. If this conversation has none yet, call open_sandbox first."
)
NOT_THE_OWN = "Earlier calls that gave no handle used another sandbox, and its files are not here."
NO_SUCH_HANDLE = (
    "This call was refused, and did not run: no sandbox has that handle. It is miscopied, or its "
    "sandbox ended long ago. Check it, or call open_sandbox for a new, empty sandbox."
)
NO_SUCH_JOB = (
    "This sandbox has no such job. Call check_job without `job` to list its unfinished ones."
)
NO_INPUT = "The input was not sent: only a command that is running in the background takes any."
NEW_SANDBOX = "This is a new, empty sandbox: nothing of the earlier one is here."
UNDECODED = (
    "[Bytes that are not valid text are shown as \ufffd, so writing this back would damage the "
    "file. Use run_python for its exact bytes.]"
)
_REFUSALS_SHOWN = 5
_FILE_HINTS = {
    errno.EFBIG: f"read_file takes up to {MAX_READ >> 20} MiB; use head or grep in run_shell.",
    errno.E2BIG: "The folder holds too many entries to list; use ls or find in run_shell.",
    errno.EISDIR: "Use list_files to see what it holds.",
    errno.EROFS: "You can write in /work, /tmp and your home.",
    errno.EACCES: "You can write in /work, /tmp and your home, or try user=root.",
    errno.ENOSPC: "Delete some files first.",
}


def instructions(settings: McpSettings) -> str:
    network = (
        "The network is closed, but for hosts that the operator has listed."
        if settings.profile
        else "There is no network, so nothing can be downloaded or installed."
    )
    if settings.user in ("root", "0"):
        powers = "and can change the whole system"
    else:
        powers = "and can write there, in /tmp and in your home"
        if settings.risk != Risk.LOW:
            powers += ". Unless the operator forbids it, a call with user=root can write anywhere"
    opening = "Call open_sandbox once in a conversation, and give its handle to every other tool. "
    return (
        f"These tools work in a Linux sandbox. {'' if settings.handles == 'never' else opening}"
        "Files, variables and background commands last from call to call. "
        f"You are the user {settings.user} in {within(USUAL_CWD, settings.cwd)}, {powers}. "
        f"{network} The sandbox has at most "
        f"{settings.memory_mb} MiB of memory and {settings.disk_mb} MiB of disk, and a command "
        f"runs for at most {settings.timeout:g} seconds unless it is in the background. You cannot "
        "change these limits."
    )


def too_many(settings: McpSettings) -> str:
    return (
        f"No sandbox was opened, as {settings.max_handles:,} are open already, which is the limit. "
        "Use one that you have, end one with close_sandbox, or try again later."
    )


def unfinished(job_id: str, cursor: str, background: bool, waits_for: str | None) -> str:
    more = f"call check_job with job={job_id} and cursor={cursor}"
    if background:
        return f"It is running in the background. For more output, or to type or stop, {more}."
    if waits_for:
        return f"It has not begun; to wait for it or stop it, {more}. {_behind(waits_for)}"
    return (
        f"It is still running. To go on waiting, or to stop it, {more}. Other calls wait until it "
        "ends, so start servers and long work with background=true."
    )


def withdrawn(waits_for: str | None) -> str:
    if waits_for:
        return f"This call was withdrawn, as its turn did not come. {_behind(waits_for)}"
    return "This call was not answered in time, so it is not known whether it ran. Try again."


def _behind(job_id: str) -> str:
    return (
        f"An earlier command is still running: wait for it or stop it with check_job, job={job_id}."
    )


def skipped(size: int) -> str:
    return f"{size:,} bytes of its output were no longer kept. For all of it, write it to a file."


def ending(result: Result, timeout: float | None, settings: McpSettings) -> str:
    """Why the step ended as it did. Nothing, for a plain success."""
    why = f" ({result.error})" if result.error else ""
    match result.status:
        case Status.SUCCEEDED:
            return f"It ran{why}." if why else ""
        case Status.FAILED:
            return f"It failed with exit code {result.exit_code}{why}."
        case Status.TIMED_OUT:
            timeout = result.lowered_limits.get("timeout", timeout)
            of = f" of {timeout:g} seconds" if timeout else ""
            return (
                f"It was stopped at its time limit{of}{why}. For longer work, use run_shell with "
                "background=true and no timeout."
            )
        case Status.OUT_OF_MEMORY:
            return (
                "It was stopped because the sandbox used up its memory, of at most "
                f"{settings.memory_mb} MiB. Work on less data at a time."
            )
        case Status.DENIED:
            return f"It was refused, and did not run{why}."
        case Status.CANCELLED:
            return f"It was cancelled{why}."
        case Status.LOST:
            return f"The machine that ran it was lost, so it may have run only in part{why}."
    return f"It could not be run, through no fault of yours{why}."


def refused_hosts(result: Result) -> list[str]:
    refused = [each for each in result.egress if not each.allowed]
    said = [
        f"A connection to {each.host}:{each.port} was refused: {each.reason}."
        for each in refused[:_REFUSALS_SHOWN]
    ]
    if more := refused[_REFUSALS_SHOWN:]:
        said.append(f"So were connections to {len(more):,} more.")
    return said


def omissions(result: Result, read: Mapping[Any, int]) -> list[str]:
    """What the step made that no reply or saved file holds, past the bytes that were `read`."""
    said = [
        f"Of {name}, {cut}."
        for name, cut in result.cuts.items()
        if cut.offset + cut.size > read.get(name, 0)
    ]
    if result.truncated and not result.cuts:  # A worker of an earlier release does not count them.
        said.append("The middle of the output was dropped.")
    if said:
        said = [" ".join([*said, "They are kept nowhere; for all of it, write it to a file."])]
    if dropped := max(result.displays_dropped, result.figures_dropped):
        said.append(f"Figures and displays not returned: {dropped:,}. Save them to files.")
    return said


def file_fault(error: FileError) -> str:
    hint = _FILE_HINTS.get(error.errno or 0, "")
    return f"{quote(error.filename, 200)}: {error.strerror}. {hint}".rstrip()


def refusal(error: GoldcageError, detail: str, settings: McpSettings) -> str:
    match error:
        case InvalidAction():
            return f"This call was refused, and did not run: {detail}."
        case WaitTimeout():
            return (
                f"No sandbox was free within {settings.wait:g} seconds, so this call did not run "
                f"({detail}). Try again later."
            )
        case Overloaded():
            return f"The service is full, so this call did not run ({detail}). Try again later."
        case Unavailable():  # Its message has the address of Redis.
            return (
                "The sandbox service cannot be reached, so it is not known whether this call ran. "
                "Try again shortly."
            )
    return f"The sandbox service could not serve this call: {detail}. Tell your user."
