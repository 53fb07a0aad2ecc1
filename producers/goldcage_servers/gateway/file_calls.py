"""What the routes that call on a session's files share: their parameters, and their waiting."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import Query, Request, Response

from goldcage.server_api import Accepted, Deadline
from goldcage_core.contract.http import ids
from goldcage_core.contract.operation_jobs import CONTENT, cause
from goldcage_core.contract.operations import (
    FileOperation,
)
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction, Unavailable, WaitTimeout
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import gateway_of, prefers
from goldcage_servers.gateway.fragments import REPEATED, answer, header
from goldcage_servers.gateway.schemas import ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.steps import (
    after_step,
    new_id,
    sessions_of,
)
from goldcage_servers.gateway.views import accepted_view, unfinished_view

T = TypeVar("T")

FilePath = Annotated[str, Query(description="Absolute, or relative to the working directory.")]
AsUser = Annotated[str | None, Query(description="Whose powers to use, if not the session's.")]
Cwd = Annotated[str | None, Query(description="The working directory, if not the session's.")]
FileWait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait, as earlier steps come first.")
]

_PREFER = header("Prefer", "With `respond-async`, a `wait` that runs out is 202 instead of 408.")
CALL_HEADERS = {"parameters": [REPEATED, _PREFER]}
LATER = answer(
    "Only with `Prefer: respond-async`: `wait` ran out, and the job goes on. If it fails, its "
    f"exit code is the errno; what it read is its file `{CONTENT}`.",
    ref("UnfinishedJob"),
)


async def no_content(_: Recorded) -> Response:
    return Response(status_code=204)


def nothing(_: None) -> Response:
    return Response(status_code=204)


async def perform(
    request: Request,
    session_id: str,
    operation: FileOperation[T],
    wait: float,
    show: Callable[[T], Response],
) -> Response:
    """Performs an operation whose job's result holds all that it gives."""
    gateway, sessions = gateway_of(request.scope), sessions_of(request)
    step = await gateway.call(sessions.send, session_id, operation, new_id(request))

    async def success(found: Recorded) -> Response:
        return show(sessions.answer(session_id, operation, found.result))

    return await answer_call(request, session_id, operation, step, wait, success)


async def answer_call(
    request: Request,
    session_id: str,
    operation: FileOperation[Any],
    step: Accepted,
    wait: float,
    success: Callable[[Recorded], Awaitable[Response]],
) -> Response:
    """Waits for the operation's job, and answers with `success`, or with why it cannot."""

    def checked(found: Recorded | Standing) -> Recorded | Standing:
        # A repeated Goldcage-Submission may name a job of another kind.
        if (found.job.session, found.job.op) != (session_id, operation.name):
            raise InvalidAction("an earlier request used it; send a new one", field=ids.HEADER)
        if isinstance(found, Recorded) and found.result.status != Status.SUCCEEDED:
            # A caller that takes the job reads this there. It would send a 503 again in vain.
            if cause(found.result) is Unavailable and not _takes_a_job(request):
                raise problems.Problem(503, f"the {operation.name} failed: {found.result.error}")
            sessions_of(request).answer(session_id, operation, found.result)  # Raises why.
        return found

    try:
        found = await after_step(request, step, Deadline(wait), checked)
        if isinstance(found, Recorded):
            return await success(found)
        view = unfinished_view(found)
    except Unavailable:
        view = accepted_view(*step)
    if _takes_a_job(request):
        response = as_json(view, 202)
    else:
        reason = view["waiting_for"]
        message = (
            f"the {operation.name} has no result after {wait:g} s: {reason}; "
            f"it goes on as job {step.id}"
        )
        response = problems.respond(WaitTimeout(message, step.id, waited=wait, reason=reason))
    response.headers["Location"] = f"/v1/jobs/{step.id}"
    return response


def _takes_a_job(request: Request) -> bool:
    """Whether the caller knows a 202 from the file. Most code takes any success for it."""
    # The Python client does, and its first release says so only by its name.
    return prefers(request, "respond-async") or request.headers.get("user-agent") == "goldcage"
