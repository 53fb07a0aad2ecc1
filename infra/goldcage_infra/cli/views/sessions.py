"""Sessions as an operator sees them. The text is drawn from the JSON, so the two say the same."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from goldcage_core.ledger import Ledger
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_infra.cli.views import jobs as job_views
from goldcage_infra.cli.views.jobs import plain
from goldcage_infra.terminal import clock, duration, print_table

LATEST = 20


def summary(session: SessionRecord) -> dict[str, Any]:
    """Gives a session as JSON."""
    return session.info().model_dump(mode="json")


def describe(ledger: Ledger, session_id: str) -> dict[str, Any]:
    """Gives a session as JSON, with its processes and the summaries of its latest jobs."""
    session = ledger.sessions.get(session_id)
    jobs = ledger.admin.page(session=session.id, limit=LATEST).items
    draining = {worker.id for worker in ledger.admin.workers() if worker.state == "draining"}
    return summary(session) | {
        "worker_draining": session.live and session.worker in draining,
        "processes": [
            each.model_dump(mode="json")
            for each in ledger.sessions.processes(session.id, session.tenant)
        ],
        "jobs": [job_views.summary(job) for job in reversed(jobs)],
    }


def print_list(sessions: Iterable[dict[str, Any]]) -> None:
    """Prints sessions, one on each line."""
    columns = ("id", "state", "risk", "tenant", "user", "cwd", "steps", "worker")
    print_table(
        (*columns, "created", "labels"),
        (
            (*(each[name] for name in columns), _clock(each["created_at"]), plain(each["labels"]))
            for each in map(_with_pause, sessions)
        ),
    )


def print_session(session: dict[str, Any]) -> None:
    """Prints what `describe` gave, as tables of facts, processes and jobs."""
    rows = []
    for name, value in _with_pause(session).items():
        if name.endswith("_at"):
            name, value = name.removesuffix("_at"), value and _clock(value)
        elif name in ("idle", "lifetime"):
            value = duration(value)
        elif name == "deadline" or (name == "on_deadline" and session["deadline"] is None):
            continue
        elif name in ("recoveries", "moves"):
            value = value or None
        if name not in ("processes", "jobs") and (text := plain(value)):
            rows.append((name.replace("_", " "), text))
    print_table((), rows)
    if session["processes"]:
        print()
        print_table(
            ("process", "pid", "kind", "terminal", "started", "labels"),
            (
                (
                    *(each[name] for name in ("id", "pid", "kind")),
                    plain(each["tty"]),
                    _clock(each["started_at"]),
                    plain(each["labels"]),
                )
                for each in session["processes"]
            ),
        )
    if session["jobs"]:
        print()
        print_table(
            ("job", "kind", "status", "created"),
            (
                (job["id"], job["op"] or job["kind"], job["status"], _clock(job["created_at"]))
                for job in session["jobs"]
            ),
        )


def _with_pause(session: dict[str, Any]) -> dict[str, Any]:
    """Says `paused` in place of `open`, which would read as running."""
    if not session["paused"]:
        return session
    state = "resuming" if session["resuming"] else "paused"
    return session | {"state": state, "paused": None, "resuming": None}


def _clock(stamp: str) -> str:
    return clock(datetime.fromisoformat(stamp))
