"""The routes that submit jobs, wait for them, list them and steer them."""

from contextlib import suppress
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Call, Deadline
from goldcage_core.contract.http import ids
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import Unavailable
from goldcage_core.explain import AnyCase
from goldcage_core.ledger.jobs.intake import Receipt
from goldcage_core.ledger.jobs.submissions import Submission
from goldcage_core.ledger.jobs.summaries import summarize
from goldcage_servers.gateway.actions import (
    forget_body,
    is_large,
    key_prefix,
    read_json,
    to_action,
    with_key,
)
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who, caller_of, gateway_of, own_stub, prefers
from goldcage_servers.gateway.fragments import (
    ONCE,
    REPEATED,
    PageCursor,
    PageLimit,
    TenantFilter,
    Wait,
    answer,
    header,
    json_body,
)
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.schemas import JobPage, JobState, ref
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.views import accepted_view, job_view
from goldcage_servers.gateway.waiting import seen_by

router = APIRouter(prefix="/v1/jobs", tags=["jobs"])

FIRST_LOOK = 0.5
"""Seconds for which a new job's waiter trusts that it will be woken. A repeat may not be."""

_JOB = ref("Job")
_HEADERS = [
    header("Idempotency-Key", "The action's `key`: the same key and action give the same job."),
    header("Prefer", "With `most-output`, `max_output` defaults to the most that is given freely."),
    header("traceparent", "W3C trace context, which the job's spans continue."),
    REPEATED,
]


@router.post(
    "",
    status_code=201,
    responses={
        201: answer("The new job.", _JOB),
        200: answer("The job that has this key already.", _JOB),
    },
    openapi_extra=json_body(ref("Action")) | {"parameters": _HEADERS},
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

    backend = gateway.backend(caller.tenant)

    def submit() -> tuple[Receipt, Risk]:
        nonlocal value
        action = with_key(to_action(gateway, caller, value), headers.get("idempotency-key"))
        action, decision = backend.decide(action)
        wished = submission
        if prefers(request, "most-output"):
            wished = replace(submission, output_room=backend.output_room(action))
        value = None
        forget_body(request)
        return gateway.ledger.submit(action, decision, wished), decision.risk

    def outcome(inbox: Inbox) -> Call[Response]:
        with backend.listening([submission.id], inbox):
            receipt, risk = submit()
            job_id = receipt.id or submission.id
            try:
                if wait and receipt.created:
                    yield deadline.sleep(FIRST_LOOK)
                found = yield from backend.wait_for_job(
                    job_id, deadline, inbox, tenant=seen_by(caller)
                )
                view = job_view(found)
            except Unavailable:
                view = accepted_view(job_id, risk, receipt)
        response = as_json(view, 201 if receipt.created else 200)
        response.headers["Location"] = f"/v1/jobs/{job_id}"
        yield response

    large = await is_large(request, value)
    return await gateway.one(outcome, request, deadline, large=large)


@router.get("")
async def list_jobs(
    caller: Who,
    gateway: Fleet,
    status: Annotated[Status | None, Query(), AnyCase] = None,
    risk: Annotated[Risk | None, Query(), AnyCase] = None,
    tenant: TenantFilter = None,
    label: Annotated[list[str], Query(max_length=32, description="`name` or `name=value`.")] = [],  # noqa: B006
    session: Annotated[str | None, Query(max_length=128)] = None,
    dead: Annotated[bool, Query(description="Only dead letters.")] = False,
    limit: PageLimit = 50,
    cursor: PageCursor = None,
) -> JobPage:
    """Lists the jobs that match every filter, newest first."""
    if tenant and not caller.sees(tenant):
        return JobPage(jobs=[], next=None)
    page = await gateway.call(
        gateway.ledger.admin.page,
        status=status,
        risk=risk,
        tenant=seen_by(caller) or tenant or None,
        labels=label,
        session=session,
        dead=dead,
        before=cursor or None,
        limit=limit,
    )
    return JobPage(jobs=[summarize(job) for job in page.items], next=page.next)


@router.get("/{id}", responses={200: answer("The job, with its result if it has finished.", _JOB)})
async def get_job(request: Request, id: str, wait: Wait = 0) -> Response:
    """Gives a job, with its result once it has one.

    A wait that runs out is no error: the job's status is then `queued` or `running`.
    """
    gateway, caller, deadline = gateway_of(request.scope), caller_of(request.scope), Deadline(wait)
    backend = gateway.backend(caller.tenant)

    def outcome(inbox: Inbox) -> Call[Response]:
        found = yield from backend.wait_for_job(id, deadline, inbox, tenant=seen_by(caller))
        yield as_json(job_view(found))

    return await gateway.one(outcome, request, deadline)


@router.get("/{id}/state")
async def get_job_state(id: str, caller: Who, gateway: Fleet) -> JobSummary:
    """Gives a job as it is listed, without its output."""
    return summarize(await own_stub(gateway, caller, id))


@router.post("/{id}/cancel")
async def cancel_job(id: str, caller: Who, gateway: Fleet) -> JobState:
    """Stops a job. It is `running` until its worker has. A finished job keeps its result."""
    await own_stub(gateway, caller, id)
    return JobState(id=id, status=await gateway.call(gateway.ledger.admin.cancel, id))


@router.post("/{id}/retry", status_code=201, openapi_extra=ONCE)
async def retry_job(
    request: Request, id: str, caller: Who, gateway: Fleet, response: Response
) -> JobState:
    """Runs a finished job again, as a new job of the same tenant."""
    await _finished_job(gateway, caller, id)
    prefix, new_id = key_prefix(request), caller.job_id(request.headers.get(ids.HEADER))
    key, status = prefix and prefix + id, Status.QUEUED
    new = await gateway.copy(lambda: gateway.ledger.retry(id, gateway.policy, key=key, id=new_id))
    if key or ids.HEADER in request.headers:  # It may be an earlier request's job.
        with suppress(Unavailable):  # It is accepted, so its id must get back all the same.
            status = (await own_stub(gateway, caller, new)).state
    response.headers["Location"] = f"/v1/jobs/{new}"
    return JobState(id=new, status=status)


@router.delete("/{id}", status_code=204)
async def delete_job(id: str, caller: Who, gateway: Fleet) -> None:
    """Removes a finished job, with its output, its files and its key."""
    await _finished_job(gateway, caller, id)
    await gateway.call(gateway.ledger.admin.delete, id)


async def _finished_job(gateway: Gateway, caller: Caller, job_id: str) -> None:
    if not (state := (await own_stub(gateway, caller, job_id)).state).final:
        raise Problem(409, f"job {job_id} is {state}; cancel it or let it finish first")
