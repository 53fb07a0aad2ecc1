"""What the routes of a session's steps and of its files have in common."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from goldcage.server_api import Accepted, Call, Deadline, RedisSessions
from goldcage_core.contract.http import ids
from goldcage_core.contract.inbox import Inbox
from goldcage_core.errors import Unavailable
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import allow_file, caller_of, gateway_of
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.streaming import InPieces
from goldcage_servers.gateway.views import accepted_view, job_view
from goldcage_servers.gateway.waiting import seen_by

T = TypeVar("T")


def sessions_of(request: Request) -> RedisSessions:
    """Gives the way to the sessions that a request's caller may see."""
    caller = caller_of(request.scope)
    backend = gateway_of(request.scope).backend(caller.tenant)
    return RedisSessions(backend, operator=caller.operator, via=f"key:{caller.key_id}")


def new_id(request: Request) -> str:
    """Gives the id of what a request makes."""
    return caller_of(request.scope).job_id(request.headers.get(ids.HEADER))


async def after_step(
    request: Request, step: Accepted, deadline: Deadline, use: Callable[[Recorded | Standing], T]
) -> T:
    """Waits for a step that the caller has just sent, and gives what `use` makes of it."""
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    backend = gateway.backend(caller.tenant)

    def call(inbox: Inbox) -> Call[T]:
        found = yield from backend.wait_for_job(step.id, deadline, inbox, tenant=seen_by(caller))
        yield use(found)

    return await gateway.one(call, request, deadline)


async def step_job(request: Request, step: Accepted, deadline: Deadline) -> Response:
    """Answers with the job of a step that the caller has just sent."""
    try:
        response = await after_step(
            request, step, deadline, lambda job: as_json(job_view(job), 201)
        )
    except Unavailable:
        response = as_json(accepted_view(*step), 201)
    response.headers["Location"] = f"/v1/jobs/{step.id}"
    return response


def allow_upload(request: Request, gateway: Gateway) -> None:
    """Lets the request's body be as large as an upload may be."""
    has_store = gateway.ledger.connection.objects is not None
    advice = "" if has_store else "for more, the fleet needs GOLDCAGE_STORE"
    allow_file(request, gateway.uploads.largest, advice)


def dropped_once_sent(download: InPieces, gateway: Gateway, job_id: str) -> Response:
    """Has the file that a job read from its session dropped, if all of it is sent."""
    download.once_sent = partial(gateway.call, gateway.ledger.results.delivered, job_id)
    return download
