"""The routes that read, write and copy a session's files. Each call takes its turn as a step."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Accepted, Deadline
from goldcage_core.contract import attributes
from goldcage_core.contract.file_stat import FileStat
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
    Walk,
    Write,
    checked_path,
)
from goldcage_core.contract.options import MAX_FILE_BYTES
from goldcage_core.contract.result import FileInfo
from goldcage_core.errors import JobNotFound
from goldcage_core.ledger.content.uploads import returned_file
from goldcage_core.ledger.jobs.results import Recorded
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet, Who, allow_file, gateway_of
from goldcage_servers.gateway.file_calls import (
    CALL_HEADERS,
    LATER,
    AsUser,
    Cwd,
    FilePath,
    FileWait,
    answer_call,
    no_content,
)
from goldcage_servers.gateway.fragments import ATTACHMENT, BYTES, REPEATED, answer, header
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.steps import (
    allow_upload,
    dropped_once_sent,
    new_id,
    sessions_of,
    step_job,
)
from goldcage_servers.gateway.streaming import consume, download

router = APIRouter(prefix="/v1/sessions/{id}", tags=["sessions"])

LEFT_OUT = "Goldcage-Left-Out"
_ATTRIBUTES = header(
    attributes.HEADER, "A JSON object, which replaces the file's extended attributes in `user.`."
)


class Entries(Shape):
    """What a folder holds."""

    entries: list[FileInfo]


class Descriptions(Shape):
    """All that is under a folder."""

    entries: list[FileStat]


@router.get(
    "/file",
    response_class=Response,
    responses=ATTACHMENT["responses"] | {202: LATER},
    openapi_extra=CALL_HEADERS,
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
    responses={202: LATER},
    openapi_extra={"requestBody": BYTES, "parameters": [*CALL_HEADERS["parameters"], _ATTRIBUTES]},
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
    said = request.headers.get(attributes.HEADER)
    pairs = None if said is None else attributes.from_json(said.encode("latin-1"))
    # It never holds the body, which a long wait must not keep.
    write = Write.of(path, b"", pairs).by(user, cwd)

    def submit(pieces: Iterator[bytes]) -> Accepted:
        return sessions.send(id, replace(write, content=b"".join(pieces)), new_id(request))

    allow_file(request, MAX_FILE_BYTES)
    async with gateway.uploading[caller.tenant]:
        step = await consume(request, submit, whole=True)
    return await answer_call(request, id, write, step, wait, no_content)


@router.get("/entries", response_model=Entries, responses={202: LATER}, openapi_extra=CALL_HEADERS)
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

    return await answer_call(
        request, id, operation, step, wait, lambda job: gateway.call(listing, job)
    )


@router.get(
    "/tree", response_model=Descriptions, responses={202: LATER}, openapi_extra=CALL_HEADERS
)
async def walk_session_folder(
    request: Request,
    id: str,
    gateway: Fleet,
    path: FilePath = ".",
    depth: Annotated[int, Query(ge=1, description="How many levels to go down.")] = 1,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Describes all that is under a folder, each folder before what it holds, and by name.

    Links under it are not followed.
    """
    sessions, operation = sessions_of(request), Walk.of(path, depth).by(user, cwd)
    step = await gateway.call(sessions.send, id, operation, new_id(request))

    def listing(found: Recorded) -> Response:
        entries = sessions.answer(id, operation, found.result)
        return as_json({"entries": [each.model_dump(mode="json") for each in entries]})

    return await answer_call(
        request, id, operation, step, wait, lambda job: gateway.transfer(listing, job)
    )


@router.put(
    "/archive",
    status_code=204,
    responses={202: LATER},
    openapi_extra={"requestBody": BYTES} | CALL_HEADERS,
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
        with uploads.passing(caller.tenant, pieces, allowance) as content:
            return sessions.send(id, replace(upload, content=content), new_id(request))

    allow_upload(request, gateway)
    async with gateway.uploading[caller.tenant]:
        step = await consume(request, submit)
    return await answer_call(request, id, upload, step, wait, no_content)


@router.get(
    "/archive",
    response_class=Response,
    responses=ATTACHMENT["responses"] | {202: LATER},
    openapi_extra=CALL_HEADERS,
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
            return await answer_call(request, session_id, operation, step, wait, send)
        except JobNotFound:
            if not may_repeat:
                raise
        # The file was dropped when it was sent before, and that answer did not arrive.
        return await answer_with(fresh_id(), may_repeat=False)

    return await answer_with(new_id(request), may_repeat=ids.HEADER in request.headers)
