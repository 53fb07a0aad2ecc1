"""What the model is told, in plain words: what happened, and what it can do next."""

from goldcage_core.contract.options import USUAL_CWD, within
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, InvalidAction, Overloaded, Unavailable, WaitTimeout
from goldcage_servers.mcp.settings import McpSettings

SANDBOX_GONE = (
    "Its files, variables and background processes are gone. "
    "Your next call starts in a new, empty sandbox, so set up again what you need."
)
NEW_SANDBOX = "This is a new, empty sandbox: nothing of the earlier one is here."
UNDECODED = (
    "[Bytes that are not valid text are shown as \ufffd, so writing this back would damage the "
    "file. Use run_python for its exact bytes.]"
)
_REFUSALS_SHOWN = 5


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
    return (
        "These tools share one Linux sandbox, which is yours alone. Files, Python variables and "
        "background processes last from call to call. "
        f"You are the user {settings.user} in {within(USUAL_CWD, settings.cwd)}, {powers}. "
        f"{network} The sandbox has at most "
        f"{settings.memory_mb} MiB of memory and {settings.disk_mb} MiB of disk, and a call runs "
        f"for at most {settings.timeout:g} seconds. You cannot change these limits."
    )


def ending(result: Result, timeout: float, settings: McpSettings) -> str:
    """Why the step ended as it did. Nothing, for a plain success."""
    why = f" ({result.error})" if result.error else ""
    match result.status:
        case Status.SUCCEEDED:
            return f"It ran{why}." if why else ""
        case Status.FAILED:
            return f"It failed with exit code {result.exit_code}{why}."
        case Status.TIMED_OUT:
            timeout = result.lowered_limits.get("timeout", timeout)
            return (
                f"It was stopped at its time limit of {timeout:g} seconds{why}. For longer work, "
                "start it in the background with its output in a file, and look at that later."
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


def omissions(result: Result) -> list[str]:
    """What the step made that no reply or saved file holds."""
    said = [f"Of {name}, {cut}." for name, cut in result.cuts.items()]
    if result.truncated and not said:  # A worker of an earlier release does not count them.
        said.append("The middle of the output was dropped.")
    if said:
        said = [" ".join([*said, "They are kept nowhere; for all of it, write it to a file."])]
    if result.figures_dropped:
        said.append(f"Figures not returned: {result.figures_dropped:,}. Save them to files.")
    return said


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
