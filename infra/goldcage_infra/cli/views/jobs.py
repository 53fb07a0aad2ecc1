"""Jobs as an operator sees them. The text is drawn from the JSON, so the two say the same."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from datetime import datetime
from itertools import chain
from typing import Any

from goldcage_core.contract.result import Cut
from goldcage_core.contract.times import moment
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.results import Recorded
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_core.ledger.records import Record
from goldcage_core.ledger.stubs import Stub
from goldcage_infra.terminal import clock, counts, duration, print_table, stamp

_TITLES = {"parent": "retry of", "child": "retried as", "expires_at": "kept until"}
_SHOWN_OTHERWISE = ("id", "op", "created_at", "finished_at", "timeline")


def summary(job: Record | Stub) -> dict[str, Any]:
    """Gives a job's summary as JSON, with its times written as every command writes them."""
    return _stamped(summarize(job).model_dump())


def _stamped(fields: dict[str, Any]) -> dict[str, Any]:
    times = {name: stamp(at) for name, at in fields.items() if isinstance(at, datetime)}
    webhook = {"webhook": _stamped(sent)} if (sent := fields.get("webhook")) else {}
    return fields | times | webhook


def describe(ledger: Ledger, job_id: str) -> dict[str, Any]:
    """Gives all about a job as JSON, but for its content, which may be large or secret."""
    standing = ledger.results.standing(job_id)
    job = standing.job
    described = summary(job) | {
        "reasons": job.reasons,
        "trace_id": job.trace_id,
        "waiting_for": None if job.finished else standing.waiting_for(),
        "timeline": [{"at": stamp(moment(at)), "event": event} for at, event in _timeline(job)],
    }
    found = job.finished and ledger.results.read(job_id, whole=False, replicated=False)
    if isinstance(found, Recorded):
        result = found.result
        described |= {
            "runtime": result.runtime,
            "shared_kernel": result.shared_kernel,
            "truncated": result.truncated,
            "cuts": {name: asdict(cut) for name, cut in result.cuts.items()},
            "files": list(result.files),
            "file_errors": result.file_errors,
            "skipped_files": result.skipped_files,
            "figures_dropped": result.figures_dropped,
            "exception": result.exception and result.exception.name,
            "displays": [list(display) for display in result.displays],
            "displays_dropped": result.displays_dropped,
            "timings": asdict(result.timings),
            "usage": asdict(result.usage),
        }
    return described


def print_list(jobs: Iterable[Stub], *, as_json: bool) -> None:
    """Prints jobs, one on each line."""
    if as_json:
        # Piece by piece, since there may be a million.
        before = "["
        for job in jobs:
            print(before, json.dumps(summary(job)), sep="", end="")
            before = ",\n "
        print("[]" if before == "[" else "]", flush=True)
        return
    print_table(
        ("id", "status", "risk", "tenant", "attempts", "created", "labels"),
        (
            (
                job.id,
                f"{job.status},dead" if job.dead else job.status,
                job.risk,
                job.tenant,
                job.attempts,
                clock(job.created_at),
                plain(job.labels),
            )
            for job in map(summarize, jobs)
        ),
    )


def print_job(job: dict[str, Any]) -> None:
    """Prints what `describe` gave, as a table of facts and a timeline."""
    shown = {name: value for name, value in job.items() if name not in _SHOWN_OTHERWISE}
    shown["kind"] = job["op"] or job["kind"]
    if "timings" in job:
        timings = {name: s for name, s in job["timings"].items() if s or name != "suspended"}
        shown["timings"] = ", ".join(f"{name} {duration(s)}" for name, s in timings.items())
        shown["cuts"] = [f"{name}: {Cut(**cut)}" for name, cut in job["cuts"].items()]
        shown["figures_dropped"] = job["figures_dropped"] or None
        shown["displays"] = counts(Counter(chain(*job["displays"])))
        shown["displays_dropped"] = job["displays_dropped"] or None
        cpu, peak = job["usage"]["cpu_seconds"], job["usage"]["peak_memory_bytes"]
        shown["usage"] = f"{duration(cpu)} of CPU, {peak >> 20} MiB at most" if peak else None
    if sent := job["webhook"]:
        tries = sent["tries"] and f"{sent['tries']} tried"
        shown["webhook"] = ", ".join(filter(None, (sent["state"], tries, sent["error"])))
    if job["expires_at"]:
        shown["expires_at"] = clock(datetime.fromisoformat(job["expires_at"]))
    rows = (
        (_TITLES.get(name) or name.replace("_", " "), plain(value)) for name, value in shown.items()
    )
    print_table((), (row for row in rows if row[1]))
    print()
    events = [(datetime.fromisoformat(each["at"]), each["event"]) for each in job["timeline"]]
    print_table(
        ("time", "after", "event"),
        ((clock(at), duration((at - events[0][0]).total_seconds()), event) for at, event in events),
    )


def _timeline(job: Record) -> Iterator[tuple[int, str]]:
    yield job.created, "submitted"
    for number, attempt in enumerate(job.attempts, 1):
        yield attempt.claimed, f"attempt {number} claimed by {attempt.worker}"
        if attempt.began:
            yield attempt.began, f"attempt {number} began in {attempt.runtime}"
        if attempt.ended:
            code = None if attempt.exit_code is None else f"exit code {attempt.exit_code}"
            details = ", ".join(filter(None, (attempt.ending, code, attempt.error)))
            yield attempt.ended, f"attempt {number} ended: {details}"
    if job.finished:
        yield job.finished, f"finished: {job.state}"


def plain(value: object) -> str:
    """Writes a JSON value for a table's cell."""
    match value:
        case None | False:
            return ""
        case True:
            return "yes"
        case dict():
            return ", ".join(f"{name}={item}" if item else name for name, item in value.items())
        case list():
            return "; ".join(value)
    return str(value)
