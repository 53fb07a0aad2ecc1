"""The routes that take and list snapshots. To the SDKs, a snapshot's id is then a template's."""

from typing import Any

from pydantic import Field
from starlette.responses import JSONResponse, Response

from goldcage import Snapshot
from goldcage_servers.e2b.control.lifecycle import Saving
from goldcage_servers.e2b.control.listing import Paged, place_of
from goldcage_servers.e2b.control.templates import shown_name, stored_name
from goldcage_servers.e2b.sandboxes import Sandbox
from goldcage_servers.e2b.tenancy import Tenancy, route


class NewSnapshot(Saving):
    name: str = ""


class Query(Paged):
    sandbox: str = Field(default="", alias="sandboxID")
    name: str = ""


async def take(tenancy: Tenancy, id: str) -> Response:
    (asked := await NewSnapshot.in_body(tenancy.request)).check()
    name = stored_name(asked.name) if asked.name else None
    snapshot = await (await Sandbox.find(tenancy, id)).session.snapshot(name)
    return JSONResponse(_view(snapshot), 201)


async def list_snapshots(tenancy: Tenancy) -> Response:
    query = Query.in_query(tenancy.request)
    name = query.name and stored_name(query.name)
    found = {
        place: _view(each)
        for each in await tenancy.cage.snapshots()
        if query.follows(place := place_of(each.created_at, each.id))
        if query.sandbox in ("", each.session) and name in ("", each.name, each.id)
    }
    return query.page(iter(sorted(found.items(), reverse=True)))


def _view(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "snapshotID": snapshot.id,
        "names": [shown_name(snapshot.name)] if snapshot.name else [],
    }


ROUTES = [
    route("POST", "/sandboxes/{id}/snapshots", take),
    route("GET", "/snapshots", list_snapshots),
]
