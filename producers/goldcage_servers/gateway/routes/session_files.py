"""The routes that read, write and list a session's files. Each call takes its turn as a step."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Accepted, Deadline
from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import new_id as fresh_id
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.operation_jobs import CONTENT
from goldcage_core.contract.operations import FileOperation, List, Read, Write
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import InvalidAction, JobNotFound, Unavailable, WaitTimeout
from goldcage_core.ledger.content.uploads import returned_file
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet, Who, allow_file, prefers
from goldcage_servers.gateway.fragments import ATTACHMENT, BYTES, REPEATED, answer, header
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.steps import after_step, dropped_once_sent, new_id, sessions_of
from goldcage_servers.gateway.streaming import consume, download
from goldcage_servers.gateway.views import accepted_view, unfinished_view

router = APIRouter(prefix="/v1/sessions/{id}", tags=["sessions"])

FilePath = Annotated[str, Query(description="Absolute, or relative to the working directory.")]
FileWait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait, as earlier steps come first.")
]

_PREFER = header("Prefer", "With `respond-async`, a `wait` that runs out is 202 instead of 408.")
_HEADERS = {"parameters": [REPEATED, _PREFER]}
_LATER = answer(
    "Only with `Prefer: respond-async`: `wait` ran out, and the job goes on. If it fails, its "
    f"exit code is the errno; what it read is its file `{CONTENT}`.",
    ref("UnfinishedJob"),
)


class Entries(Shape):
    """What a folder holds."""

    entries: list[FileInfo]


@router.get(
    "/file",
    response_class=Response,
    responses=ATTACHMENT["responses"] | {202: _LATER},
    openapi_extra=_HEADERS,
)
async def read_session_file(
    request: Request,
    id: str,
    path: FilePath,
    gateway: Fleet,
    limit: Annotated[int | None, Query(ge=0, description="Refuse a file of more bytes.")] = None,
    wait: FileWait = 60,
) -> Response:
    """Reads a file as a step would.

    What the sandbox refuses is a `file-error` problem, with `errno`.
    """
    read = Read.of(path, limit)

    async def answer_with(job_id: str, may_repeat: bool) -> Response:
        step = await gateway.call(sessions_of(request).send, id, read, job_id)

        async def send(_: Recorded) -> Response:
            content = await gateway.call(returned_file, gateway.ledger.connection, step.id, CONTENT)
            if content is None:
                raise not_found(step.id)
            return dropped_once_sent(await download(gateway, content, path), gateway, step.id)

        try:
            return await _answer(request, id, read, step, wait, send)
        except JobNotFound:
            if not may_repeat:
                raise
        # The file was dropped when it was sent before, and that answer did not arrive.
        return await answer_with(fresh_id(), may_repeat=False)

    return await answer_with(new_id(request), may_repeat=ids.HEADER in request.headers)


@router.put(
    "/file",
    status_code=204,
    responses={202: _LATER},
    openapi_extra={"requestBody": BYTES} | _HEADERS,
)
async def write_session_file(
    request: Request, id: str, path: FilePath, caller: Who, gateway: Fleet, wait: FileWait = 60
) -> Response:
    """Writes the body, of up to 64 MiB, and makes any missing folders."""
    sessions = sessions_of(request)
    await gateway.call(sessions.info, id)
    write = Write.of(path, b"")  # It never holds the body, which a long wait must not keep.

    def submit(pieces: Iterator[bytes]) -> Accepted:
        return sessions.send(id, replace(write, content=b"".join(pieces)), new_id(request))

    async def written(_: Recorded) -> Response:
        return Response(status_code=204)

    allow_file(request, MAX_FILE_BYTES)
    async with gateway.uploading[caller.tenant]:
        step = await consume(request, submit, whole=True)
    return await _answer(request, id, write, step, wait, written)


@router.get("/entries", response_model=Entries, responses={202: _LATER}, openapi_extra=_HEADERS)
async def list_session_folder(
    request: Request, id: str, gateway: Fleet, path: FilePath = ".", wait: FileWait = 60
) -> Response:
    """Lists what a folder holds, by name. Links in it are not followed."""
    sessions, operation = sessions_of(request), List.of(path)
    step = await gateway.call(sessions.send, id, operation, new_id(request))

    def listing(found: Recorded) -> Response:
        entries = sessions.answer(id, operation, found.result)
        return as_json({"entries": [vars(each) for each in entries]})

    return await _answer(request, id, operation, step, wait, lambda job: gateway.call(listing, job))


async def _answer(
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
