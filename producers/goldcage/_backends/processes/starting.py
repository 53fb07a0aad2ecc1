"""What is sent to start a process, and how one is found again."""

from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.calls import Call, Deadline
from goldcage._backends.waiting import has_begun
from goldcage_core.contract.action import Action
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.operations import Start, Watch
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.errors import JobNotFound

Tty = bool | tuple[int, int]
Found = JobSummary | ProcessInfo

TERM = "xterm-256color"


def starting(action: Action, tty: Tty) -> Start:
    """Makes the step that starts a process. One with a terminal is told which kind that is."""
    start = Start.of(action, tty)
    if not start.terminal or "TERM" in action.env:
        return start
    return Start(action.model_copy(update={"env": {**action.env, "TERM": TERM}}), start.terminal)


def find(
    jobs: Backend[Any], session_id: str, job_id: str, wait: float | None, inbox: Inbox
) -> Call[JobSummary]:
    """Yields the job of one of a session's processes, once that has begun."""
    job = jobs.summary(job_id)
    if job.op not in (Start.name, Watch.name) or job.session != session_id:
        message = f"job {job_id} is not a process of session {session_id}; `processes` lists those"
        raise JobNotFound(message, job_id)
    yield job if has_begun(job) else (yield from jobs.begun(job_id, Deadline(wait), inbox))
