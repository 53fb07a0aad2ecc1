"""Submitting jobs, waiting for them, listing and steering them."""

from contextlib import suppress
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import OUTAGE_PAUSE, Deadline, time_to_look, unserved
from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import Unavailable
from goldcage_core.explain import AnyCase
from goldcage_core.ledger.jobs.intake import Receipt, Submission
from goldcage_core.ledger.jobs.results import Recorded
from goldcage_servers.gateway.actions import (
    json_body,
    key_prefix,
    names_uploads,
    read_json,
    to_action,
    with_key,
)
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who, caller_of, gateway_of, own_job
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.schemas import JobPage, JobState, JobSummary, ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.state import Gateway, Waiter
from goldcage_servers.gateway.views import job_view, summary
from goldcage_servers.gateway.waiting import ONCE

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

FIRST_LOOK = 0.5
"""Seconds for which a new job's waiter trusts that it will be woken. A repeat may not be."""
LARGE_BODY = 1 << 20

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the result.")]

_HEADERS = {
    "Idempotency-Key": "The action's `key`: the same key and action give the same job.",
    "traceparent": "W3C trace context, which the job's spans continue.",
    ids.HEADER: "Any random text. A request that repeats it makes no second job.",
}
_PARAMETERS = [
    {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
    for name, text in _HEADERS.items()
]


def _job(description: str) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": ref("Job")}}}


@router.post(
    "",
    status_code=201,
    responses={201: _job("The new job."), 200: _job("The job that has this key already.")},
    openapi_extra=json_body("Action") | {"parameters": _PARAMETERS},
)
async def submit_job(request: Request, wait: Wait = 0) -> Response:
    """Queues an action. With `wait`, the answer holds the result if that comes in time."""
    # Taken directly, as resolving dependencies is a good part of this route's cost.
    gateway, caller, headers = gateway_of(request.scope), caller_of(request.scope), request.headers
    value, deadline = await read_json(request), Deadline(wait)
    submission = Submission(
        id=caller.job_id(headers.get(ids.HEADER)),
        tenant=caller.tenant,
        # Callers who wait have a lane of their own, so they never queue behind a backlog.
        lane="waiting" if wait else caller.key_id,
        channel=gateway.listener.channel if wait else None,
    )

    def submit() -> tuple[Receipt, Risk]:
        action = with_key(to_action(gateway, caller, value), headers.get("idempotency-key"))
        decision = gateway.policy.decide(action, tenant=caller.tenant)
        return gateway.ledger.submit(action, decision, submission), decision.risk

    large = len(await request.body()) > LARGE_BODY or names_uploads(value)
    with gateway.waiter(request) as waiter, gateway.listening(submission.id, waiter):
        receipt, risk = await (gateway.transfer if large else gateway.call)(submit)
        value = request._body = b""  # A long wait must not keep the body.
        job_id, status = receipt.id or submission.id, 201 if receipt.created else 200
        if wait and receipt.created and not gateway.closing:
            await waiter.wait(min(FIRST_LOOK, deadline.left))
        response = None
        # The job is accepted, so from here its id must get back, whatever becomes of Redis.
        with suppress(Unavailable):
            response = await _outcome(gateway, caller, job_id, deadline, waiter)
    response = response or as_json(_accepted(job_id, risk, receipt))
    response.status_code, response.headers["Location"] = status, f"/v1/jobs/{job_id}"
    return response


@router.get("")
async def list_jobs(
    caller: Who,
    gateway: Fleet,
    status: Annotated[Status | None, Query(), AnyCase] = None,
    risk: Annotated[Risk | None, Query(), AnyCase] = None,
    tenant: Annotated[str | None, Query(max_length=128, description="For operators.")] = None,
    label: Annotated[list[str], Query(max_length=32, description="`name` or `name=value`.")] = [],  # noqa: B006
    session: Annotated[str | None, Query(max_length=128)] = None,
    dead: Annotated[bool, Query(description="Only dead letters.")] = False,
    limit: Annotated[int, Query(ge=1, le=500)] = 50,
    cursor: Annotated[str | None, Query(max_length=64, description="A page's `next`.")] = None,
) -> JobPage:
    """The jobs that match every filter, newest first."""
    if tenant and not caller.sees(tenant):
        return JobPage(jobs=[], next=None)
    page = await gateway.call(
        gateway.ledger.admin.page,
        status=status,
        risk=risk,
        tenant=(tenant or None) if caller.operator else caller.tenant,
        labels=label,
        session=session or None,
        dead=dead,
        before=cursor or None,
        limit=limit,
    )
    return JobPage(jobs=[summary(job) for job in page.items], next=page.next)


@router.get("/{id}", responses={200: _job("The job, with its result if it has finished.")})
async def get_job(request: Request, id: str, wait: Wait = 0) -> Response:
    """A wait that runs out is no error: the job's status is then `queued` or `running`."""
    gateway = gateway_of(request.scope)
    with gateway.waiter(request) as waiter:
        return await _outcome(gateway, caller_of(request.scope), id, Deadline(wait), waiter)


@router.get("/{id}/state")
async def get_job_state(id: str, caller: Who, gateway: Fleet) -> JobSummary:
    """The job as it is listed, without its output."""
    return summary((await own_job(gateway, caller, id)).job)


@router.post("/{id}/cancel")
async def cancel_job(id: str, caller: Who, gateway: Fleet) -> JobState:
    """It stays `running` until its worker has stopped it. A finished job keeps its result."""
    await own_job(gateway, caller, id)
    return JobState(id=id, status=await gateway.call(gateway.ledger.admin.cancel, id))


@router.post("/{id}/retry", status_code=201, openapi_extra=ONCE)
async def retry_job(
    request: Request, id: str, caller: Who, gateway: Fleet, response: Response
) -> JobState:
    """Runs a finished job again, as a new job of the same tenant."""
    await _finished_job(gateway, caller, id)
    prefix, new_id = key_prefix(request), caller.job_id(request.headers.get(ids.HEADER))
    key, status = prefix and prefix + id, Status.QUEUED
    new = await gateway.transfer(
        lambda: gateway.ledger.retry(id, gateway.policy, key=key, id=new_id)
    )
    if key or ids.HEADER in request.headers:  # It may be an earlier request's job.
        status = (await own_job(gateway, caller, new)).job.state
    response.headers["Location"] = f"/v1/jobs/{new}"
    return JobState(id=new, status=status)


@router.delete("/{id}", status_code=204)
async def delete_job(id: str, caller: Who, gateway: Fleet) -> None:
    """Removes a finished job, with its output, its files and its key."""
    await _finished_job(gateway, caller, id)
    await gateway.call(gateway.ledger.admin.delete, id)


async def _finished_job(gateway: Gateway, caller: Caller, job_id: str) -> None:
    if not (state := (await own_job(gateway, caller, job_id)).job.state).final:
        raise Problem(409, f"job {job_id} is {state}; cancel it or let it finish first")


async def _outcome(
    gateway: Gateway, caller: Caller, job_id: str, deadline: Deadline, waiter: Waiter
) -> Response:
    """The result, or where the job stands when the deadline passes or the gateway stops."""
    channel = gateway.listener.channel if deadline.wait else None

    def look() -> Response | float:
        found = gateway.ledger.results.read(job_id, channel, patience=0.03, whole=False)
        if not caller.sees(found.job.tenant):
            raise not_found(job_id)
        if isinstance(found, Recorded) or deadline.passed or gateway.closing:
            return as_json(job_view(found))
        return time_to_look(found)

    with gateway.listening(job_id, waiter):
        while True:
            try:
                found = await gateway.call(look)
            except Unavailable:
                if deadline.passed or gateway.closing:
                    raise
                found = OUTAGE_PAUSE
            if isinstance(found, Response):
                return found
            await waiter.wait(deadline.sleep(found).seconds)


def _accepted(job_id: str, risk: Risk, receipt: Receipt) -> dict[str, Any]:
    return {
        "id": job_id,
        "status": Status.QUEUED,
        "risk": risk,
        "trace_id": None,
        "waiting_for": "the gateway cannot reach Redis",
        "no_pool": unserved(risk, receipt.queue, receipt.pool),
        "expires_in": None,
    }
