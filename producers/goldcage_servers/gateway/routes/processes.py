"""A session's processes over plain HTTP: starting and listing them, their input and output."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from goldcage.server_api import (
    MAX_SIGNAL,
    Accepted,
    Call,
    Deadline,
    RedisBackend,
    Route,
    Writer,
    find_process,
    starting,
)
from goldcage_core.contract.http import ids
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.job_summary import JobSummary
from goldcage_core.contract.live import MAX_MESSAGE
from goldcage_core.contract.operations import MAX_TERMINAL, USUAL_TERMINAL, Start
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction, Unavailable, WaitTimeout
from goldcage_servers.gateway.actions import forget_body, is_large, read_json, to_action, with_key
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet, Who, allow_file, caller_of, gateway_of, prefers
from goldcage_servers.gateway.fragments import BYTES, ONCE, REPEATED, json_body
from goldcage_servers.gateway.process_events import events, since_of
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.steps import new_id, sessions_of
from goldcage_servers.gateway.streaming import stream

router = APIRouter(prefix="/v1/sessions/{id}/processes", tags=["processes"])

Size = Annotated[int, Query(ge=1, le=MAX_TERMINAL)]
SizeIfAny = Annotated[int | None, Query(ge=1, le=MAX_TERMINAL, description="With `tty`.")]
Begun = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for it to begin.")]

BEGINNING = 30.0

_REPEATABLE = {"parameters": [REPEATED]}
_EVENTS = (
    'Events `stdout` and `stderr` hold `{"offset", "dropped", "data"}`, where `data` is text or '
    '`{"base64"}`, and `dropped` counts the bytes that are missing before it. `end` holds '
    '`{"status"}`, and `problem` a problem document. A stream that stops without either should '
    "be resumed."
)


class ProcessList(Shape):
    """A session's running processes."""

    processes: list[ProcessInfo]


@router.post(
    "", status_code=201, response_model=JobSummary, openapi_extra=json_body(ref("Action")) | ONCE
)
async def start_process(
    request: Request,
    id: str,
    caller: Who,
    gateway: Fleet,
    tty: Annotated[bool, Query(description="Give it a terminal, of 80 by 24 unless told.")] = False,
    cols: SizeIfAny = None,
    rows: SizeIfAny = None,
    wait: Begun = 0,
) -> Response:
    """Starts an action beside the session's steps. It has begun once it has a `pid`."""
    if (cols or rows) and not tty:
        raise InvalidAction("only a terminal has a size; add tty=true", field="tty")
    size = (cols or USUAL_TERMINAL[0], rows or USUAL_TERMINAL[1]) if tty else False
    value, deadline = await read_json(request), Deadline(wait)

    def submit() -> JobSummary:
        key, most = request.headers.get("idempotency-key"), prefers(request, "most-output")
        start = starting(with_key(to_action(gateway, caller, value), key), size)
        sent = sessions_of(request).send_process(id, start, new_id(request), most_output=most)
        return _as_accepted(sent, start, id, caller.tenant)

    job = await (gateway.copy if await is_large(request, value) else gateway.call)(submit)
    value = None
    forget_body(request)
    with suppress(Unavailable):  # It is accepted, so its id must get back all the same.
        begun = partial(_begun, gateway.backend(caller.tenant), job.id, deadline)
        job = await gateway.one(begun, request, deadline)
    response = as_json(job.model_dump(mode="json"), 201)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return response


@router.get("")
async def list_processes(request: Request, id: str, gateway: Fleet) -> ProcessList:
    """Lists the running ones. All are listed by GET /v1/jobs?session=ID."""
    return ProcessList(processes=await gateway.call(sessions_of(request).processes, id))


@router.post("/{job}/stdin", status_code=204, openapi_extra={"requestBody": BYTES} | _REPEATABLE)
async def write_process_input(
    request: Request,
    id: str,
    job: str,
    gateway: Fleet,
    close: Annotated[bool, Query(description="End the input after this.")] = False,
    wait: Begun = BEGINNING,
) -> None:
    """Sends the body to its input, and answers once it has had room for all of it."""
    allow_file(request, MAX_MESSAGE, "send it in parts, or attach by WebSocket")
    size = int(request.headers.get("content-length", MAX_MESSAGE))
    await gateway.visit.stream(2 * min(size, MAX_MESSAGE))
    data = await request.body()

    def write(writer: Writer, inbox: Inbox) -> Call[None]:
        if data:
            yield from writer.write(data, inbox)
        if close:
            yield from writer.close_stdin(inbox)

    await _send(request, id, job, wait, write)


@router.post("/{job}/signal", status_code=204, openapi_extra=_REPEATABLE)
async def signal_process(
    request: Request,
    id: str,
    job: str,
    number: Annotated[int, Query(ge=1, le=MAX_SIGNAL)],
    wait: Begun = BEGINNING,
) -> None:
    """Signals its process group. It does nothing to a process that has ended."""
    await _send(request, id, job, wait, lambda writer, inbox: writer.signal(number, inbox))


@router.post("/{job}/resize", status_code=204, openapi_extra=_REPEATABLE)
async def resize_process(
    request: Request, id: str, job: str, cols: Size, rows: Size, wait: Begun = BEGINNING
) -> None:
    """Sets the size of its terminal."""
    await _send(request, id, job, wait, lambda writer, inbox: writer.resize(cols, rows, inbox))


@router.get(
    "/{job}/output",
    response_class=Response,
    responses={200: {"description": _EVENTS, "content": {"text/event-stream": {}}}},
)
async def get_process_output(
    request: Request,
    id: str,
    job: str,
    gateway: Fleet,
    follow: Annotated[bool, Query(description="Go on until it ends.")] = True,
    since: Annotated[str, Query(description="`start`, `now` or an event's id.")] = "start",
    wait: Begun = BEGINNING,
    last_event_id: Annotated[str, Header(alias="Last-Event-ID", description="Resume here.")] = "",
) -> Response:
    """Streams its output as server-sent events, for as long as it runs."""
    start = since_of(last_event_id, "Last-Event-ID") if last_event_id else since_of(since, "since")
    route, _ = await _found(request, id, job, wait)
    source = events(gateway, route, start, follow)
    return await stream(source, "text/event-stream", {"X-Accel-Buffering": "no"}, holds=0)


def _as_accepted(sent: Accepted, start: Start, session_id: str, tenant: str) -> JobSummary:
    """Gives as much of a new process's summary as is known without asking Redis."""
    unknown = ("exit_code", "error", "webhook", "parent", "child", "finished_at", "expires_at")
    return JobSummary.model_validate(
        dict.fromkeys(unknown)
        | {"id": sent.id, "job_id": sent.id, "session": session_id, "tenant": tenant}
        | {"status": Status.QUEUED, "dead": False, "attempts": 0, "created_at": datetime.now(UTC)}
        | {"risk": sent.risk, "op": start.name, "tty": start.terminal is not None}
        | start.action.model_dump(include={"kind", "key", "labels"})
    )


def _begun(backend: RedisBackend, job: str, deadline: Deadline, inbox: Inbox) -> Call[JobSummary]:
    try:
        found = yield from backend.begun(job, deadline, inbox)
    except WaitTimeout:
        found = backend.summary(job)
    yield found


async def _found(
    request: Request, session_id: str, job_id: str, wait: float
) -> tuple[Route, JobSummary]:
    gateway, sessions = gateway_of(request.scope), sessions_of(request)
    backend = gateway.backend(caller_of(request.scope).tenant)
    await gateway.call(sessions.info, session_id)  # Another tenant's is not found.
    job = await gateway.one(partial(find_process, backend, session_id, job_id, wait), request)
    return Route(backend, sessions, session_id, job_id), job


async def _send(
    request: Request,
    session_id: str,
    job_id: str,
    wait: float,
    call: Callable[[Writer, Inbox], Call[None]],
) -> None:
    route, job = await _found(request, session_id, job_id, wait)
    # A repeated request is the same writer, so the worker applies it once.
    writer = Writer(route, job.tty, name=new_id(request) if ids.HEADER in request.headers else None)
    gateway = gateway_of(request.scope)
    try:
        with gateway.streams.counted(gateway.visit.account):
            async for _ in gateway.drive(partial(call, writer), request):
                pass
    finally:
        writer.detach()
