"""The promises, and whether a run's evidence bears them out."""

import math
from collections import Counter

from goldcage_core.config.settings import Settings
from goldcage_workers.process.drain import DRAINED

UNFINISHED = ("queued", "running")
VANISHED = ("lost", "error")
KILLED = "workers killed"

NO_RESULT = "jobs with no final result"
TWO_RESULTS = "jobs with two final results"
BEGUN_TWICE = "unrepeatable jobs begun twice"
TWO_JOBS = "submits that made two jobs"
UNTRUE = "results that the witness contradicts"
NEEDLESS_LOSS = "attempts lost on a worker that came to no harm"
SESSION_LOST = "sessions lost on a worker that came to no harm"
MISCOUNTED = "durable steps that found an acknowledged one lost or applied twice"
STEP_LOST = "durable steps that were lost for no reason"
DURABLE_LOST = "durable sessions that were lost, or lost their memory or their process"
AUDIT_DIFFERS = "jobs whose result and audit entries disagree"
WEBHOOK_WRONG = "webhooks missing or untrue"
USAGE_DIFFERS = "figures of usage that are not the sum over the attempts"
CRASHES = "processes that logged a traceback"
LEAKS = "sandboxes, cgroups, mounts, keys or stored files leaked"


def violations(evidence):
    """The culprits of each broken promise."""
    answered = [order for order in evidence.orders if order.name in evidence.answers]
    checks = {
        TWO_RESULTS: _has_two_results,
        UNTRUE: _is_untrue,
        NEEDLESS_LOSS: _was_lost_needlessly,
        AUDIT_DIFFERS: _differs_from_the_audit_log,
        WEBHOOK_WRONG: _has_a_wrong_webhook,
    }
    return {
        NO_RESULT: [each.name for each in evidence.orders if _has_no_result(evidence, each)],
        BEGUN_TWICE: [each.name for each in evidence.orders if _began_twice(evidence, each)],
        TWO_JOBS: [each.name for each in evidence.orders if _made_two_jobs(evidence, each)],
        **{
            promise: [
                each.name
                for each in answered
                if broken(evidence, each, evidence.answers[each.name])
            ]
            for promise, broken in checks.items()
        },
        SESSION_LOST: [
            each.id
            for each in evidence.sessions
            if each.state != "closed" and not _harms(evidence, each.worker, each.opened, each.ended)
        ],
        MISCOUNTED: [
            f"{each.id}:{step.number}" for each in evidence.durable for step in _miscounts(each)
        ],
        STEP_LOST: [
            f"{each.id}:{step.number} {step.status} {step.error} {step.attempts}"
            for each in evidence.durable
            for step in each.steps
            if _step_was_lost_needlessly(evidence, each, step)
        ],
        DURABLE_LOST: [
            f"{each.id} {each.error or each.info}"
            for each in evidence.durable
            if each.error or not each.info or each.info.memory_lost or not each.process_runs
        ],
        USAGE_DIFFERS: [
            name for name, figure in evidence.counted.items() if figure != evidence.used[name]
        ],
        CRASHES: evidence.crashes,
        LEAKS: evidence.leaks,
    }


def report(evidence):
    statuses = Counter(answer.status for answer in evidence.answers.values())
    states = Counter(session.state for session in evidence.sessions)
    found, orders = violations(evidence), evidence.orders
    steps = [step for each in evidence.durable for step in each.steps]
    infos = [each.info for each in evidence.durable if each.info]
    sections = {
        f"Faults, in {evidence.seconds:.0f} s": dict(sorted(evidence.faults.items())),
        "Jobs": {
            "sent": len(orders),
            "unsafe to repeat": sum(not order.repeatable for order in orders),
            "steps of sessions": sum(order.step for order in orders),
            "with files in the store": sum(order.large for order in orders),
            "with a webhook": sum(order.webhook for order in orders),
            **{f"ended `{status}`": count for status, count in statuses.most_common()},
            "tried more than once": sum(
                len(each.attempts) > 1 for each in evidence.answers.values()
            ),
            "begun more than once": sum(len(runs) > 1 for runs in evidence.runs.values()),
        },
        "Sessions": dict(states.most_common()),
        "Durable sessions": {
            "steps": len(steps),
            **{f"ended `{name}`": n for name, n in Counter(s.status for s in steps).most_common()},
            "tried more than once": sum(len(step.attempts) > 1 for step in steps),
            "recoveries": sum(info.recoveries for info in infos),
            "moves": sum(info.moves for info in infos),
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


def _began_twice(evidence, order):
    seen = (evidence.runs.get(order.name, []), evidence.requests.get(order.name, []))
    return not order.repeatable and max(map(len, seen)) > 1


def _made_two_jobs(evidence, order):
    return len({job_id for job_id, _, _ in evidence.writes.get(order.name, [])}) > 1


def _has_two_results(evidence, order, answer):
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


def _is_untrue(evidence, order, answer):
    runs = evidence.runs.get(order.name, [])
    if len(runs) > len(answer.attempts):
        return True
    if answer.status in VANISHED:
        at_the_cap = sum(each.error != DRAINED for each in answer.attempts) >= Settings().max_tries
        lost = {each.id for each in evidence.sessions if each.state == "lost"}
        if order.step:
            may_end = answer.session in lost
        else:
            may_end = at_the_cap or (answer.status == "lost" and not order.repeatable)
        return not may_end or (answer.status == "error" and bool(runs))
    expected = ("failed" if order.exit_code else "succeeded", order.exit_code)
    one_whole_run = answer.file in runs and answer.stdout == f"{answer.file}\n"
    asked = not (order.repeatable or order.step)
    return (
        (answer.status, answer.exit_code) != expected
        or not one_whole_run
        or answer.large_file_whole != order.large
        or evidence.requests.get(order.name, []) != [answer.file] * asked
    )


def _harms(evidence, worker, start, end):
    return [harm for harm in evidence.harms if harm.explains(worker, start, end)]


def _was_lost_needlessly(evidence, order, answer):
    """No outage of Redis or of the store, and no lost reply, may cost an attempt."""
    return any(
        not _harms(evidence, each.worker, each.claimed_at.timestamp(), each.ended_at.timestamp())
        for each in answer.attempts
        if each.ending in VANISHED and each.began_at
    )


def _miscounts(session):
    """A step that ended `lost` may have been applied once, if a move saved it half done."""
    acknowledged, lost = [], set()
    for step in session.steps:
        if step.status != "succeeded":
            lost |= {step.number} if session.info and session.info.moves else set()
            continue
        acknowledged.append(step.number)
        for found in (step.in_memory, step.in_file):
            if [n for n in found if n not in lost] != acknowledged or len(set(found)) < len(found):
                yield step
                break


def _step_was_lost_needlessly(evidence, session, step):
    if _was_lost_needlessly(evidence, None, step):
        return True
    at_the_cap = sum(bool(each.began_at) for each in step.attempts) >= Settings().max_tries
    may_be_lost = at_the_cap or not session.repeatable
    return step.status != "succeeded" and not (step.status == "lost" and may_be_lost)


def _differs_from_the_audit_log(evidence, order, answer):
    entries = evidence.audit.get(answer.job_id, [])
    events = Counter(entry["event"] for entry in entries)
    if events["began"] < len(evidence.runs.get(order.name, [])):
        return True
    if events["egress"] < len(evidence.requests.get(order.name, [])):
        return True
    endings = {
        entry["attempt"]: (entry["status"], entry.get("exit_code"))
        for entry in entries
        if entry["event"] in ("ended", "dropped")
    }
    if not set(endings) <= {attempt.number for attempt in answer.attempts}:
        return True
    for attempt in answer.attempts:
        logged = endings.get(attempt.number)
        if attempt.ending not in VANISHED:
            agrees = logged == (attempt.ending, attempt.exit_code)
        else:
            # A worker that is killed between the log and Redis cannot take its word back.
            harms = _harms(evidence, attempt.worker, 0, math.inf)
            killed = any(harm.fault == KILLED for harm in harms)
            agrees = logged is None or logged[0] in VANISHED or killed
        if not agrees:
            return True
    return False


def _has_a_wrong_webhook(evidence, order, answer):
    told = set(evidence.webhooks.get(answer.job_id, []))
    return told != ({answer.status} if order.webhook else set())
