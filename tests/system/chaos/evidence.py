"""What a run leaves to judge by, and the judgement. Nothing here asks the ledger's opinion."""

from collections import Counter
from dataclasses import dataclass

from goldcage_core.config.settings import Settings

UNFINISHED = ("queued", "running")
NO_RESULT = "jobs with no final result"
TWO_RESULTS = "jobs with two final results"
BEGUN_TWICE = "unrepeatable jobs begun twice"
TWO_JOBS = "submits that made two jobs"
UNTRUE = "results that the witness contradicts"
CRASHES = "processes that logged a traceback"
LEAKS = "sandboxes, cgroups, mounts or keys leaked"


@dataclass(frozen=True, kw_only=True)
class Order:
    name: str
    repeatable: bool
    exit_code: int
    seconds: float
    keyed: bool


@dataclass(frozen=True, kw_only=True)
class Answer:
    job_id: str
    status: str
    exit_code: int | None
    stdout: str
    file: str | None
    attempts: int


@dataclass(kw_only=True)
class Evidence:
    seconds: float
    faults: dict[str, int]
    orders: list[Order]
    answers: dict[str, Answer]
    """By the order's name: what its caller was told."""
    answers_again: dict[str, Answer]
    """The same, asked again at the end."""
    errors: dict[str, str]
    runs: dict[str, list[str]]
    """By name: the id of each run that gVisor's kernel saw begin."""
    writes: dict[str, list[tuple[str, str, int | None]]]
    """By name: the job id, state and time of finishing in each record that Redis journalled."""
    finishes: dict[str, list[str]]
    """By job id: the state that each accepted report left it in, from the workers' logs."""
    crashes: list[str]
    leaks: list[str]


def violations(evidence):
    """The culprits of each broken promise."""
    checks = {
        NO_RESULT: _has_no_result,
        TWO_RESULTS: _has_two_results,
        BEGUN_TWICE: _began_twice,
        TWO_JOBS: _made_two_jobs,
        UNTRUE: _is_untrue,
    }
    found = {
        promise: [order.name for order in evidence.orders if broken(evidence, order)]
        for promise, broken in checks.items()
    }
    return found | {CRASHES: evidence.crashes, LEAKS: evidence.leaks}


def report(evidence):
    statuses = Counter(answer.status for answer in evidence.answers.values())
    found = violations(evidence)
    sections = {
        f"Faults, in {evidence.seconds:.0f} s": dict(sorted(evidence.faults.items())),
        "Jobs": {
            "sent": len(evidence.orders),
            "unsafe to repeat": sum(not order.repeatable for order in evidence.orders),
            **{f"ended `{status}`": count for status, count in statuses.most_common()},
            "tried more than once": sum(each.attempts > 1 for each in evidence.answers.values()),
            "begun more than once": sum(len(runs) > 1 for runs in evidence.runs.values()),
        },
        "Broken promises": {promise: len(culprits) for promise, culprits in found.items()},
    }
    lines = []
    for title, counts in sections.items():
        lines += [title, *(f"{count:>8,}  {what}" for what, count in counts.items())]
    for promise, culprits in found.items():
        for name in culprits[:5]:
            detail = evidence.answers.get(name) or evidence.errors.get(name, "")
            lines.append(f"{promise}: {name} {detail}")
    return "\n".join(lines)


def _has_no_result(evidence, order):
    writes = evidence.writes.get(order.name)
    answered = order.name in evidence.answers and order.name in evidence.answers_again
    return not (answered and writes and writes[-1][1] not in UNFINISHED)


def _has_two_results(evidence, order):
    if not (answer := evidence.answers.get(order.name)):
        return False
    writes = [write for write in evidence.writes.get(order.name, []) if write[0] == answer.job_id]
    final = [place for place, write in enumerate(writes) if write[1] not in UNFINISHED]
    since_final = set(writes[final[0] :]) if final else set()
    reported = [each for each in evidence.finishes.get(answer.job_id, []) if each not in UNFINISHED]
    return (
        len(since_final) > 1
        or any(state != answer.status for _, state, _ in since_final)
        or reported not in ([], [answer.status])
        or evidence.answers_again.get(order.name, answer) != answer
    )


def _began_twice(evidence, order):
    return not order.repeatable and len(evidence.runs.get(order.name, [])) > 1


def _made_two_jobs(evidence, order):
    return len({job_id for job_id, _, _ in evidence.writes.get(order.name, [])}) > 1


def _is_untrue(evidence, order):
    if not (answer := evidence.answers.get(order.name)):
        return False
    runs, at_the_cap = evidence.runs.get(order.name, []), answer.attempts >= Settings().max_tries
    if len(runs) > answer.attempts:
        return True
    if answer.status == "lost":
        return order.repeatable and not at_the_cap
    if answer.status == "error":
        return bool(runs) or not at_the_cap
    expected = ("failed" if order.exit_code else "succeeded", order.exit_code)
    one_whole_run = answer.file in runs and answer.stdout == f"{answer.file}\n"
    return (answer.status, answer.exit_code) != expected or not one_whole_run
