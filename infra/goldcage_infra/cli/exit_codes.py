"""The exit codes of the commands that run an action."""

from typing import TYPE_CHECKING

from goldcage_core.contract.status import Status
from goldcage_infra.terminal import notice

if TYPE_CHECKING:
    from goldcage import Action, Result

OUR_FAULT = 125
"""The action's exit code is passed on, so our own failures take a code that few programs use."""


def exit_code(result: "Result", action: "Action") -> int:
    """Gives the exit code for how the job ended, and says what its streams did not."""
    if result.status == Status.TIMED_OUT:
        limit = (
            ("cpu_timeout", "s of processor time") if result.limit == "cpu" else ("timeout", "s")
        )
        notice(f"timed out after {_limit(result, action, *limit)}")
        return 124
    if result.status == Status.OUT_OF_MEMORY:
        notice(f"ran out of memory at {_limit(result, action, 'memory_mb', 'MiB')}")
        return 137
    if result.status in (Status.SUCCEEDED, Status.FAILED) and result.exit_code is not None:
        return result.exit_code
    notice(": ".join(filter(None, [f"job {result.job_id} ended {result.status}", result.error])))
    return OUR_FAULT


def _limit(result: "Result", action: "Action", name: str, unit: str) -> str:
    if name in result.lowered_limits:
        return f"{result.lowered_limits[name]:.10g} {unit}, which is its profile's ceiling"
    return f"{getattr(action, name):.10g} {unit}; --{name.replace('_', '-')} gives it more"
