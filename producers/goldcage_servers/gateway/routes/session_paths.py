"""The routes that describe, make, move, remove and watch a session's paths."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from goldcage.server_api import Deadline
from goldcage_core.contract.file_stat import FileStat
from goldcage_core.contract.operations import (
    MakeFolder,
    Move,
    Remove,
    Stat,
    Watch,
    checked_path,
)
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet
from goldcage_servers.gateway.file_calls import (
    CALL_HEADERS,
    LATER,
    AsUser,
    Cwd,
    FilePath,
    FileWait,
    nothing,
    perform,
)
from goldcage_servers.gateway.fragments import REPEATED, answer
from goldcage_servers.gateway.schemas import Shape, ref
from goldcage_servers.gateway.steps import new_id, sessions_of, step_job

router = APIRouter(prefix="/v1/sessions/{id}", tags=["sessions"])


class MadeFolder(Shape):
    """A folder that is there now."""

    made: bool
    """False if it was there already."""


@router.get("/stat", response_model=FileStat, responses={202: LATER}, openapi_extra=CALL_HEADERS)
async def stat_session_path(
    request: Request,
    id: str,
    path: FilePath,
    follow: Annotated[bool, Query(description="Describe what a link leads to.")] = False,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Describes a file, a folder or a link."""
    operation = Stat.of(path, follow).by(user, cwd)
    return await perform(
        request, id, operation, wait, lambda it: as_json(it.model_dump(mode="json"))
    )


@router.put(
    "/folder", response_model=MadeFolder, responses={202: LATER}, openapi_extra=CALL_HEADERS
)
async def make_session_folder(
    request: Request,
    id: str,
    path: FilePath,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Makes a folder, and any that are missing above it."""
    operation = MakeFolder.of(path).by(user, cwd)
    return await perform(request, id, operation, wait, lambda made: as_json({"made": made}))


@router.post("/move", status_code=204, responses={202: LATER}, openapi_extra=CALL_HEADERS)
async def move_session_path(
    request: Request,
    id: str,
    path: FilePath,
    destination: Annotated[str, Query(description="Its new path. Missing folders are made.")],
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Moves a file, a folder or a link. It replaces a file, or an empty folder, that is there."""
    operation = Move.of(checked_path(path), destination).by(user, cwd)
    return await perform(request, id, operation, wait, nothing)


@router.delete("/file", status_code=204, responses={202: LATER}, openapi_extra=CALL_HEADERS)
async def remove_session_path(
    request: Request,
    id: str,
    path: FilePath,
    recursive: Annotated[bool, Query(description="Also remove what a folder holds.")] = False,
    user: AsUser = None,
    cwd: Cwd = None,
    wait: FileWait = 60,
) -> Response:
    """Removes a file, a link or a folder. No link is followed."""
    return await perform(request, id, Remove.of(path, recursive).by(user, cwd), wait, nothing)


@router.post(
    "/watches",
    status_code=201,
    responses={201: answer("The job that watches.", ref("Job"))},
    openapi_extra={"parameters": [REPEATED]},
)
async def watch_session_path(
    request: Request,
    id: str,
    path: FilePath,
    gateway: Fleet,
    recursive: Annotated[bool, Query(description="Also watch the folders below.")] = False,
    user: AsUser = None,
    cwd: Cwd = None,
) -> Response:
    """Starts a process that reports changes under a path, until its job is cancelled.

    Each line of its standard output is a JSON object with a `kind`. The first, `ready`, says that
    the watch is in force. If it cannot be, the job fails, and its exit code is the errno.
    """
    operation = Watch.of(path, recursive).by(user, cwd)
    step = await gateway.call(sessions_of(request).send, id, operation, new_id(request))
    return await step_job(request, step, Deadline(0))
