"""Starts processes and watches through a gateway."""

from contextlib import closing
from typing import Any

from goldcage._backends.calls import Deadline, Waits
from goldcage._backends.http.backend import HttpBackend
from goldcage._backends.http.request_body import RequestBody
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.operations import Start, Watch


def start(
    backend: HttpBackend,
    session_path: str,
    step: Start | Watch,
    deadline: Deadline,
    inbox: Inbox,
    most_output: bool,
) -> Waits[JobSummary]:
    """Returns the job, once it has begun or ended."""
    with backend.within(deadline):
        job_id, headers = backend.mint()
    if most_output:
        headers["Prefer"] = "most-output"
    with backend.cancelled_if_left(job_id, isinstance(step, Start) and bool(step.action.key)):
        with backend.within(deadline):
            if isinstance(step, Start):
                view = _process(backend, session_path, step, deadline, headers)
                if view.get("pid") is not None:
                    return JobSummary.model_validate(view)
            else:
                view = _watch(backend, session_path, step, headers)
        return (yield from backend.begun(view["id"], deadline, inbox))


def _process(
    backend: HttpBackend, session: str, step: Start, deadline: Deadline, headers: dict[str, str]
) -> Any:
    size = step.terminal
    terminal = {"tty": True, "cols": size[0], "rows": size[1]} if size else {}
    with closing(RequestBody(backend.link, step.action)) as body, backend.holding(deadline) as hold:
        return backend.link.call(
            "POST",
            f"{session}/processes",
            body.json,
            params={"wait": hold, **terminal},
            headers=headers,
            silence=body.silence,
        )


def _watch(backend: HttpBackend, session: str, step: Watch, headers: dict[str, str]) -> Any:
    given = {"path": step.path, "recursive": step.recursive, "user": step.user, "cwd": step.cwd}
    query = {name: value for name, value in given.items() if value}
    return backend.link.call("POST", f"{session}/watches", params=query, headers=headers)
