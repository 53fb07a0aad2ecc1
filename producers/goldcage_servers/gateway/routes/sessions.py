"""Sessions: opening, listing and closing them, and their steps."""

from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Accepted, Deadline
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import Open
from goldcage_core.contract.session import MAX_LIFETIME, SessionOptions
from goldcage_core.contract.session_info import SessionInfo, SessionState
from goldcage_core.errors import InvalidAction, Unavailable
from goldcage_core.explain import AnyCase, nearest, quote
from goldcage_servers.gateway.actions import (
    folded,
    forget_body,
    is_large,
    read_json,
    to_action,
    with_key,
)
from goldcage_servers.gateway.batch_schemas import body_of
from goldcage_servers.gateway.deps import Fleet, Who, caller_of, gateway_of
from goldcage_servers.gateway.fragments import (
    ONCE,
    PageCursor,
    PageLimit,
    TenantFilter,
    Wait,
    answer,
    json_body,
)
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.steps import new_id, sessions_of, step_job
from goldcage_servers.gateway.waiting import seen_by, until_finished

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

State = Literal[SessionState, "live", "paused"]


class SessionPage(Shape):
    """A page of sessions, newest first."""

    sessions: list[SessionInfo]
    next: str | None
    """The next page's cursor. A page may be short, or empty, and still have one."""


@router.post(
    "",
    status_code=201,
    openapi_extra=body_of(SessionOptions, {"idle": 60}, required=False) | ONCE,
)
async def open_session(
    request: Request, response: Response, caller: Who, gateway: Fleet, wait: Wait = 0
) -> SessionInfo:
    """Asks for a sandbox that is kept across steps. Steps may be sent while it is `opening`.

    Its id is also that of the job which opens it, and which says what it is waiting for.
    """
    given = await read_json(request) if (await request.body()).strip() else {}
    if not isinstance(given, dict):
        raise InvalidAction('the body must be a JSON object of options, such as {"idle": 60}')
    given = folded(given)
    if key := request.headers.get("idempotency-key"):
        given["key"] = with_key(as_action(_opening(given)), key).key
    sessions = sessions_of(request)
    session = await gateway.call(sessions.begin, _opening(given), new_id(request))
    response.headers["Location"] = f"/v1/sessions/{session.id}"
    if wait:
        with suppress(Unavailable):  # It is accepted, so its id must get back all the same.
            await until_finished(gateway, caller, request, [session.id], Deadline(wait))
            session = await gateway.call(sessions.info, session.id)
    return session


@router.get("")
async def list_sessions(
    caller: Who,
    gateway: Fleet,
    state: Annotated[
        State | None, Query(description="`live` is opening or open; `paused` is open too."), AnyCase
    ] = None,
    tenant: TenantFilter = None,
    limit: PageLimit = 50,
    cursor: PageCursor = None,
) -> SessionPage:
    """Lists sessions, newest first. A session's steps are listed by GET /v1/jobs?session=ID."""
    if tenant and not caller.sees(tenant):
        return SessionPage(sessions=[], next=None)
    page = await gateway.call(
        gateway.ledger.sessions.page,
        tenant=seen_by(caller) or tenant or None,
        state=state,
        before=cursor or None,
        limit=limit,
    )
    return SessionPage(sessions=[each.info() for each in page.items], next=page.next)


@router.get("/{id}")
async def get_session(request: Request, id: str, gateway: Fleet) -> SessionInfo:
    """Shows a session. It can be looked at for a day after its end."""
    return await gateway.call(sessions_of(request).info, id)


@router.delete("/{id}")
async def close_session(id: str, caller: Who, gateway: Fleet) -> SessionInfo:
    """Has the sandbox destroyed, and cancels unfinished steps. Safe to repeat."""
    return (await gateway.call(gateway.ledger.sessions.close, id, seen_by(caller))).info()


@router.put("/{id}/deadline", status_code=204)
async def set_session_deadline(
    request: Request,
    id: str,
    seconds: Annotated[float, Query(ge=0, le=MAX_LIFETIME)],
    gateway: Fleet,
) -> None:
    """Moves the session's deadline to `seconds` from now, whether that is sooner or later."""
    await gateway.call(sessions_of(request).set_deadline, id, seconds)


@router.post(
    "/{id}/steps",
    status_code=201,
    responses={201: answer("The step's job.", ref("Job"))},
    openapi_extra=json_body(ref("Action")) | ONCE,
)
async def submit_step(request: Request, id: str, wait: Wait = 0) -> Response:
    """Queues an action behind the session's other steps. It is an ordinary job from then on."""
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    value, deadline = await read_json(request), Deadline(wait)

    def submit() -> Accepted:
        key = request.headers.get("idempotency-key")
        action = with_key(to_action(gateway, caller, value), key)
        return sessions_of(request).send(id, action, new_id(request))

    large = await is_large(request, value)
    step = await (gateway.copy if large else gateway.call)(submit)
    value = None
    forget_body(request)
    return await step_job(request, step, deadline)


def _opening(given: dict[str, Any]) -> Open:
    for name in given.keys() - SessionOptions.model_fields.keys():
        raise InvalidAction(
            f"{quote(name)} is not an option; {nearest(name, SessionOptions.model_fields)}"
        )
    return Open.of(**given)
