"""The routes that work on a session's files. Each call takes its turn as a step."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Accepted, Deadline
from goldcage_core.contract.http import ids
from goldcage_core.contract.ids import new_id as fresh_id
from goldcage_core.contract.ids import not_found
from goldcage_core.contract.operation_jobs import CONTENT
from goldcage_core.contract.operations import (
    Download,
    FileOperation,
    List,
    Read,
    SaveImage,
    Upload,
    Write,
    checked_path,
)
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction, JobNotFound, Unavailable, WaitTimeout
from goldcage_core.ledger.content.uploads import UPLOAD_SECONDS, returned_file
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet, Who, allow_file, gateway_of, prefers
from goldcage_servers.gateway.fragments import ATTACHMENT, BYTES, REPEATED, answer, header
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.steps import (
    after_step,
    allow_upload,
    dropped_once_sent,
    new_id,
    sessions_of,
    step_job,
)
from goldcage_servers.gateway.streaming import consume, download
from goldcage_servers.gateway.views import accepted_view, unfinished_view

router = APIRouter(prefix="/v1/sessions/{id}", tags=["sessions"])

FilePath = Annotated[str, Query(description="Absolute, or relative to the working directory.")]
AsUser = Annotated[str | None, Query(description="Whose powers to use, if not the session's.")]
Cwd = Annotated[str | None, Query(description="The working directory, if not the session's.")]
FileWait = Annotated[
    float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait, as earlier steps come first.")
]

LEFT_OUT = "Goldcage-Left-Out"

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
    limit: Annotated[int | None, Query(ge=0, description="Refuse a file of more bytes.")] = None,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Reads a file as a step would.

    What the sandbox refuses is a `file-error` problem, with `errno`.
    """
    return await _fetch(request, id, Read.of(path, limit).by(user, cwd), path, wait)


@router.put(
    "/file",
    status_code=204,
    responses={202: _LATER},
    openapi_extra={"requestBody": BYTES} | _HEADERS,
)
async def write_session_file(
    request: Request,
    id: str,
    path: FilePath,
    caller: Who,
    gateway: Fleet,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Writes the body, of up to 64 MiB, and makes any missing folders."""
    sessions = sessions_of(request)
    await gateway.call(sessions.info, id)
    # It never holds the body, which a long wait must not keep.
    write = Write.of(path, b"").by(user, cwd)

    def submit(pieces: Iterator[bytes]) -> Accepted:
        return sessions.send(id, replace(write, content=b"".join(pieces)), new_id(request))

    allow_file(request, MAX_FILE_BYTES)
    async with gateway.uploading[caller.tenant]:
        step = await consume(request, submit, whole=True)
    return await _answer(request, id, write, step, wait, _done)


@router.get("/entries", response_model=Entries, responses={202: _LATER}, openapi_extra=_HEADERS)
async def list_session_folder(
    request: Request,
    id: str,
    gateway: Fleet,
    path: FilePath = ".",
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Lists what a folder holds, by name. Links in it are not followed."""
    sessions, operation = sessions_of(request), List.of(path).by(user, cwd)
    step = await gateway.call(sessions.send, id, operation, new_id(request))

    def listing(found: Recorded) -> Response:
        entries = sessions.answer(id, operation, found.result)
        return as_json({"entries": [vars(each) for each in entries]})

    return await _answer(request, id, operation, step, wait, lambda job: gateway.call(listing, job))


@router.put(
    "/archive",
    status_code=204,
    responses={202: _LATER},
    openapi_extra={"requestBody": BYTES} | _HEADERS,
)
async def upload_session_archive(
    request: Request,
    id: str,
    path: FilePath,
    caller: Who,
    gateway: Fleet,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Unpacks the body, a tar archive that may be gzipped, into a folder that is made if missing.

    Modes, times and links are kept. All that is made belongs to the user.
    """
    sessions, uploads = sessions_of(request), gateway.uploads
    await gateway.call(sessions.info, id)
    upload = Upload(checked_path(path), b"").by(user, cwd)
    allowance = gateway.policy.allowance(caller.tenant)

    def submit(pieces: Iterator[bytes]) -> Accepted:
        # A job's input needs its digest first, so the body waits where uploads do.
        kept, _ = uploads.put(caller.tenant, pieces, UPLOAD_SECONDS, allowance)
        try:
            step = replace(upload, content=uploads.content(kept))
            return sessions.send(id, step, new_id(request))
        finally:
            with suppress(GoldcageError):  # Then it expires.
                uploads.delete(kept)

    allow_upload(request, gateway)
    async with gateway.uploading[caller.tenant]:
        step = await consume(request, submit)
    return await _answer(request, id, upload, step, wait, _done)


@router.get(
    "/archive",
    response_class=Response,
    responses=ATTACHMENT["responses"] | {202: _LATER},
    openapi_extra=_HEADERS,
)
async def download_session_archive(
    request: Request,
    id: str,
    path: FilePath,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Gives a folder, or one file, as a tar archive. The sandbox made it, so it may be hostile.

    The header Goldcage-Left-Out counts what could not be read, and the job at Content-Location
    names those in its `file_errors`.
    """
    operation = Download(checked_path(path)).by(user, cwd)
    return await _fetch(request, id, operation, f"{path.rstrip('/')}.tar", wait)


@router.post(
    "/archive",
    status_code=201,
    responses={201: answer("The job that makes the archive.", ref("Job"))},
    openapi_extra={"parameters": [REPEATED]},
)
async def submit_session_archive(
    request: Request,
    id: str,
    path: FilePath,
    gateway: Fleet,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 0,
) -> Response:
    """Queues the making of the same archive. It is the job's file `content`."""
    operation = Download(checked_path(path)).by(user, cwd)
    step = await gateway.call(sessions_of(request).send, id, operation, new_id(request))
    return await step_job(request, step, Deadline(wait))


@router.post(
    "/image",
    status_code=201,
    responses={201: answer("The job that saves the image.", ref("Job"))},
    openapi_extra={"parameters": [REPEATED]},
)
async def save_session_image(
    request: Request,
    id: str,
    name: Annotated[str, Query(description="The image's. It replaces one of that name.")],
    gateway: Fleet,
    wait: FileWait = 0,
) -> Response:
    """Queues the saving of the session's files as an image, which is the job's `value`."""
    step = await gateway.call(sessions_of(request).send, id, SaveImage.of(name), new_id(request))
    return await step_job(request, step, Deadline(wait))


async def _done(_: Recorded) -> Response:
    return Response(status_code=204)


async def _fetch(
    request: Request, session_id: str, operation: FileOperation[Any], name: str, wait: float
) -> Response:
    """Performs an operation that gives a file, and answers with that file."""
    gateway = gateway_of(request.scope)

    async def answer_with(job_id: str, may_repeat: bool) -> Response:
        step = await gateway.call(sessions_of(request).send, session_id, operation, job_id)

        async def send(found: Recorded) -> Response:
            content = await gateway.call(returned_file, gateway.ledger.connection, step.id, CONTENT)
            if content is None:
                raise not_found(step.id)
            response = await download(gateway, content, name)
            if left_out := found.result.file_errors:
                response.headers[LEFT_OUT] = str(len(left_out))
                response.headers["Content-Location"] = f"/v1/jobs/{step.id}"
            return dropped_once_sent(response, gateway, step.id)

        try:
            return await _answer(request, session_id, operation, step, wait, send)
        except JobNotFound:
            if not may_repeat:
                raise
        # The file was dropped when it was sent before, and that answer did not arrive.
        return await answer_with(fresh_id(), may_repeat=False)

    return await answer_with(new_id(request), may_repeat=ids.HEADER in request.headers)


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
