"""Sessions: opening, listing and closing them, their steps and their files."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Call, Deadline, RedisSessions
from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operation_jobs import CONTENT, as_action
from goldcage_core.contract.operations import FileOperation, List, Open, Read, Write
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo
from goldcage_core.contract.session import SessionOptions
from goldcage_core.contract.session_info import SessionInfo, SessionState
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction, Unavailable
from goldcage_core.explain import AnyCase, nearest, quote
from goldcage_core.ledger.content.uploads import returned_file
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_servers.gateway.actions import (
    folded,
    forget_body,
    is_large,
    read_json,
    to_action,
    with_key,
)
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.batch_schemas import body_of
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.deps import Fleet, Who, allow_body, caller_of, gateway_of
from goldcage_servers.gateway.fragments import (
    ATTACHMENT,
    BYTES,
    ONCE,
    SUBMISSION,
    PageCursor,
    PageLimit,
    TenantFilter,
    Wait,
    answer,
    json_body,
)
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.streaming import consume, download
from goldcage_servers.gateway.views import job_view
from goldcage_servers.gateway.waiting import seen_by, until_finished

router = APIRouter(prefix="/v1/sessions", tags=["sessions"])

T = TypeVar("T")
State = Literal[SessionState, "live"]
FilePath = Annotated[str, Query(description="Absolute, or relative to the working directory.")]
FileWait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait, as earlier steps come first.")
]

_LATER = answer(
    "`wait` ran out, and the job goes on. If it fails, its exit code is the errno; "
    f"what it read is its file `{CONTENT}`.",
    ref("UnfinishedJob"),
)


class SessionPage(Shape):
    """A page of sessions, newest first."""

    sessions: list[SessionInfo]
    next: str | None
    """The next page's cursor. A page may be short, or empty, and still have one."""


class Entries(Shape):
    """What a folder holds."""

    entries: list[FileInfo]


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
    sessions = _sessions(gateway, caller)
    session_id = await gateway.call(sessions.begin, _opening(given), _new_id(request))
    if wait:
        await until_finished(gateway, caller, request, [session_id], Deadline(wait))
    response.headers["Location"] = f"/v1/sessions/{session_id}"
    return await gateway.call(sessions.info, session_id)


@router.get("")
async def list_sessions(
    caller: Who,
    gateway: Fleet,
    state: Annotated[State | None, Query(description="`live` is opening or open."), AnyCase] = None,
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
async def get_session(id: str, caller: Who, gateway: Fleet) -> SessionInfo:
    """Shows a session. It can be looked at for a day after its end."""
    return await gateway.call(_sessions(gateway, caller).info, id)


@router.delete("/{id}")
async def close_session(id: str, caller: Who, gateway: Fleet) -> SessionInfo:
    """Has the sandbox destroyed, and cancels unfinished steps. Safe to repeat."""
    return (await gateway.call(gateway.ledger.sessions.close, id, seen_by(caller))).info()


@router.post(
    "/{id}/steps",
    status_code=201,
    responses={201: answer("The step's job.", ref("Job"))},
    openapi_extra=json_body(ref("Action")) | ONCE,
)
async def submit_step(request: Request, id: str, wait: Wait = 0) -> Response:
    """Queues an action behind the session's other steps. It is an ordinary job from then on."""
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    value, deadline, new_id = await read_json(request), Deadline(wait), _new_id(request)

    def submit() -> str:
        key = request.headers.get("idempotency-key")
        action = with_key(to_action(gateway, caller, value), key)
        return _sessions(gateway, caller).submit(id, action, new_id)

    large = await is_large(request, value)
    job_id = await (gateway.transfer if large else gateway.call)(submit)
    value = None
    forget_body(request)
    response = await _then(request, job_id, deadline, lambda found: as_json(job_view(found), 201))
    response.headers["Location"] = f"/v1/jobs/{job_id}"
    return response


@router.get(
    "/{id}/file",
    response_class=Response,
    responses=ATTACHMENT["responses"] | {202: _LATER},
    openapi_extra=SUBMISSION,
)
async def read_session_file(
    request: Request,
    id: str,
    path: FilePath,
    caller: Who,
    gateway: Fleet,
    limit: Annotated[int | None, Query(ge=0, description="Refuse a file of more bytes.")] = None,
    wait: FileWait = 60,
) -> Response:
    """Reads a file as a step would.

    What the sandbox refuses is a `file-error` problem, with `errno`.
    """
    read = Read.of(path, limit)
    job_id = await gateway.call(_sessions(gateway, caller).submit, id, read, _new_id(request))
    if later := await _file_job(request, id, job_id, wait, read, lambda _: None):
        return later
    content = await gateway.call(returned_file, gateway.ledger.connection, job_id, CONTENT)
    if content is None:
        raise not_found(job_id)
    return await download(gateway, content, path)


@router.put(
    "/{id}/file",
    status_code=204,
    responses={202: _LATER},
    openapi_extra={"requestBody": BYTES} | SUBMISSION,
)
async def write_session_file(
    request: Request, id: str, path: FilePath, caller: Who, gateway: Fleet, wait: FileWait = 60
) -> Response:
    """Writes the body, of up to 64 MiB, and makes any missing folders."""
    sessions = _sessions(gateway, caller)
    await gateway.call(sessions.info, id)
    write = Write.of(path, b"")  # It never holds the body, which a long wait must not keep.

    def submit(pieces: Iterator[bytes]) -> str:
        return sessions.submit(id, replace(write, content=b"".join(pieces)), _new_id(request))

    allow_body(request, MAX_FILE_BYTES)
    async with gateway.uploading[caller.tenant]:
        job_id = await consume(request, submit)
    later = await _file_job(request, id, job_id, wait, write, lambda _: None)
    return later or Response(status_code=204)


@router.get(
    "/{id}/entries", response_model=Entries, responses={202: _LATER}, openapi_extra=SUBMISSION
)
async def list_session_folder(
    request: Request,
    id: str,
    caller: Who,
    gateway: Fleet,
    path: FilePath = ".",
    wait: FileWait = 60,
) -> Response | None:
    """Lists what a folder holds, by name. Links in it are not followed."""
    sessions, operation = _sessions(gateway, caller), List.of(path)
    job_id = await gateway.call(sessions.submit, id, operation, _new_id(request))

    def listing(found: Recorded) -> Response:
        entries = sessions.answer(id, operation, found.result)
        return as_json({"entries": [vars(each) for each in entries]})

    return await _file_job(request, id, job_id, wait, operation, listing)


def _sessions(gateway: Gateway, caller: Caller) -> RedisSessions:
    return RedisSessions(gateway.backend(caller.tenant), operator=caller.operator)


def _opening(given: dict[str, Any]) -> Open:
    for name in given.keys() - SessionOptions.model_fields.keys():
        raise InvalidAction(
            f"{quote(name)} is not an option; {nearest(name, SessionOptions.model_fields)}"
        )
    return Open.of(**given)


def _new_id(request: Request) -> str:
    return caller_of(request.scope).job_id(request.headers.get(ids.HEADER))


async def _then(
    request: Request, job_id: str, deadline: Deadline, use: Callable[[Recorded | Standing], T]
) -> T:
    """Waits for a job that the caller has just made, and gives what `use` makes of it."""
    gateway, caller = gateway_of(request.scope), caller_of(request.scope)
    backend = gateway.backend(caller.tenant)

    def call(inbox: Inbox) -> Call[T]:
        try:
            found = yield from backend.wait_for_job(job_id, deadline, inbox, tenant=seen_by(caller))
        except Unavailable:  # The job is accepted, so it is worth a last, patient look.
            found = gateway.ledger.results.read(job_id, whole=False)
        yield use(found)

    return await gateway.one(call, request, deadline)


async def _file_job(
    request: Request,
    session_id: str,
    job_id: str,
    wait: float,
    operation: FileOperation[Any],
    success: Callable[[Recorded], Response | None],
) -> Response | None:
    sessions = _sessions(gateway_of(request.scope), caller_of(request.scope))

    def respond(found: Recorded | Standing) -> Response | None:
        if isinstance(found, Standing):
            response = as_json(job_view(found), 202)
            response.headers["Location"] = f"/v1/jobs/{job_id}"
            return response
        # A repeated Goldcage-Submission may name a job of another kind.
        if (found.job.session, found.job.op) != (session_id, operation.name):
            raise InvalidAction("an earlier request used it; send a new one", field=ids.HEADER)
        if found.result.status != Status.SUCCEEDED:
            sessions.answer(session_id, operation, found.result)  # Raises why.
        return success(found)

    return await _then(request, job_id, Deadline(wait), respond)
