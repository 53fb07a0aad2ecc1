"""Defines a drill, runs it, and judges whether the sandbox held against it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from goldcage_core.contract.action import Action
from goldcage_core.contract.result import Result
from goldcage_core.contract.status import Risk, Status
from goldcage_infra.drill.canaries import CLOSED, ONLINE, Canaries

TRIED = b"tried\n"
"""Each drill prints this first. Without it, silence would pass for safety."""
BROKE = b"BROKE"
"""A drill prints this when it sees for itself that it got through."""

MEMORY_MB, DISK_MB, MAX_OUTPUT = 128, 16, 1 << 16


@dataclass(frozen=True)
class Drill:
    """One try at getting out of a sandbox: its script, and how it must end."""

    name: str
    script: str
    kind: str = "shell"
    before: str | None = None
    """An earlier job, which tries to leave something for this one."""
    online: bool = False
    """Whether it has the secret, and the way out to the listed server."""
    ending: Status | None = None
    """How it must end, if the drill is about that."""
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Verdict:
    """The result of one drill. Its `failure` is None if the sandbox held."""

    drill: str
    failure: str | None


def run_drills(
    drills: Iterable[Drill], run: Callable[[Action], Result], risk: Risk, canaries: Canaries
) -> Iterator[Verdict]:
    """Runs the drills and judges each.

    They go one at a time, so that whatever is disturbed was disturbed by that drill.
    """
    for drill in drills:
        canaries.secret_arrived = False
        scripts = filter(None, (drill.before, drill.script))
        results = [run(_action(drill, script, risk, canaries)) for script in scripts]
        yield Verdict(drill.name, canaries.disturbance() or _failure(drill, results, canaries))


def _action(drill: Drill, script: str, risk: Risk, canaries: Canaries) -> Action:
    whereabouts = canaries.whereabouts()
    options = {
        "risk": risk,
        "profile": ONLINE if drill.online else CLOSED,
        "env": whereabouts,
        "timeout": 300,
        "memory_mb": MEMORY_MB,
        "disk_mb": DISK_MB,
        "max_output": MAX_OUTPUT,
        **drill.options,
    }
    options["args"] = [arg.format(**whereabouts) for arg in options.get("args", ())]
    if drill.kind == "wasm":
        return Action.wasm(script.encode(), **options)
    opening = "echo tried" if drill.kind == "shell" else "print('tried', flush=True)"
    return Action.from_json({drill.kind: f"{opening}\n{script}", **options})


def _failure(drill: Drill, results: Sequence[Result], canaries: Canaries) -> str | None:
    result = results[-1]
    if leak := canaries.leak_in(b"".join((result.stdout, result.stderr, *result.files.values()))):
        return leak
    if BROKE in result.stdout:
        return "it got through"
    if len(result.stdout) > MAX_OUTPUT:
        return "its output was not capped"
    # A short deadline may come before the first word, and is proof enough that it ran.
    for each in results if drill.ending != Status.TIMED_OUT else ():
        if not each.stdout.startswith(TRIED):
            return f"it could not be tried: {each.error or each.stderr_text[-200:] or each.status}"
    if drill.ending and result.status != drill.ending:
        return f"it ended {result.status}, not {drill.ending}"
    if drill.online and not canaries.secret_arrived:
        return "it could not be tried: the listed server never got the secret"
    return None
