"""The routes that save a session, and those that list and delete a tenant's snapshots."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from goldcage_core.contract.operations import MAX_KEEP, Pause, TakeSnapshot
from goldcage_core.contract.snapshots import Snapshot
from goldcage_servers.gateway.answers import as_json
from goldcage_servers.gateway.deps import Fleet, Who
from goldcage_servers.gateway.file_calls import CALL_HEADERS, LATER, FileWait, nothing, perform
from goldcage_servers.gateway.fragments import PageCursor, PageLimit
from goldcage_servers.gateway.schemas import Shape
from goldcage_servers.gateway.steps import sessions_of

router = APIRouter(prefix="/v1", tags=["snapshots"])


class SnapshotPage(Shape):
    """A page of snapshots, newest first."""

    snapshots: list[Snapshot]
    next: str | None
    """The next page's cursor. A page may be short, or empty, and still have one."""


class SnapshotDeletion(Shape):
    """The answer to the deletion of a snapshot."""

    deleted: bool
    """False if the tenant had none of that id or name."""


@router.post(
    "/sessions/{id}/snapshot",
    response_model=Snapshot,
    responses={202: LATER},
    openapi_extra=CALL_HEADERS,
)
async def snapshot_session(
    request: Request,
    id: str,
    name: Annotated[str | None, Query(description="It moves here from any that has it.")] = None,
    keep: Annotated[
        float | None, Query(ge=1, le=MAX_KEEP, description="Seconds, if not 30 days.")
    ] = None,
    wait: FileWait = 60,
) -> Response:
    """Saves the session's memory, processes and files, after its earlier steps. It runs on.

    To fork it, open sessions whose `snapshot` is the answer's `id`.
    """
    operation = TakeSnapshot.of(name, keep)
    return await perform(
        request, id, operation, wait, lambda taken: as_json(taken.model_dump(mode="json"))
    )


@router.post(
    "/sessions/{id}/pause", status_code=204, responses={202: LATER}, openapi_extra=CALL_HEADERS
)
async def pause_session(request: Request, id: str, gateway: Fleet, wait: FileWait = 60) -> Response:
    """Saves the session after its earlier steps, and frees its worker. Its next use resumes it."""
    if await gateway.call(sessions_of(request).stays_paused, id):
        return nothing(None)
    return await perform(request, id, Pause(), wait, nothing)


@router.get("/snapshots")
async def list_snapshots(
    caller: Who, gateway: Fleet, limit: PageLimit = 50, cursor: PageCursor = None
) -> SnapshotPage:
    """Lists the snapshots of the key's own tenant."""
    page = await gateway.call(
        gateway.ledger.snapshots.page, caller.tenant, before=cursor or None, limit=limit
    )
    return SnapshotPage(snapshots=[each.info() for each in page.items], next=page.next)


@router.get("/snapshots/{name}")
async def get_snapshot(name: str, caller: Who, gateway: Fleet) -> Snapshot:
    """Shows one of the tenant's snapshots, by its id or its name."""
    return await gateway.call(gateway.backend(caller.tenant).snapshot, name)


@router.delete("/snapshots/{name}")
async def delete_snapshot(name: str, caller: Who, gateway: Fleet) -> SnapshotDeletion:
    """Deletes a snapshot, by its id or its name. Sandboxes that started from it go on."""
    deleted = await gateway.call(gateway.backend(caller.tenant).delete_snapshot, name)
    return SnapshotDeletion(deleted=deleted)
