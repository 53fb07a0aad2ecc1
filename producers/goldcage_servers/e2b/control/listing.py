"""The routes that show one sandbox, and list the tenant's."""

import json
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any, Literal
from urllib.parse import parse_qsl, unquote

from pydantic import AwareDatetime, Field
from starlette.responses import JSONResponse, Response

from goldcage import SessionInfo
from goldcage_core.ledger import paging
from goldcage_servers.e2b.control import views
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandboxes import FACTS, LABELS, METADATA, Facts, Sandbox
from goldcage_servers.e2b.tenancy import Tenancy, route


class Paged(Asked):
    limit: int = Field(default=100, ge=1, le=1000)
    next_token: str = Field(default="", pattern=r"^([0-9]{1,16}-[0-9a-f]{24})?$")

    def follows(self, place: str, *, ascending: bool = False) -> bool:
        """Says whether what has that `place_of` comes after the page before."""
        token = self.next_token
        return not token or (place > token if ascending else place < token)

    def page(self, found: Iterator[tuple[str, Any]]) -> Response:
        """Answers with the first of `found`, which has each item after its place."""
        items = list(islice(found, self.limit + 1))
        more = {"X-Next-Token": items[-2][0]} if len(items) > self.limit else {}
        return JSONResponse([item for _, item in items[: self.limit]], headers=more)


class Query(Paged):
    metadata: str = ""
    state: str = Field(default="running,paused", pattern=r"^(running|paused)(,(running|paused))*$")
    order: Literal["asc", "desc"] = "desc"
    started_after: AwareDatetime | None = None
    template: str = ""

    def wanted(self) -> dict[str, str]:
        """Gives the metadata to match, whose names and values were encoded twice."""
        pairs = parse_qsl(self.metadata, keep_blank_values=True)
        return {unquote(name): unquote(value) for name, value in pairs}


def place_of(created: datetime, id: str) -> str:
    """Gives a text that sorts by age, so that no newcomer and no ending shifts a later page."""
    return f"{round(created.timestamp() * 1000):016}-{id}"


async def show(tenancy: Tenancy, id: str) -> Response:
    gateway, sandbox = tenancy.gateway, await Sandbox.find(tenancy, id)
    metadata = await gateway.call(gateway.annotations.get, sandbox.id, METADATA)
    return JSONResponse(views.in_detail(tenancy, sandbox.info, sandbox.facts, metadata or "{}"))


async def list_sandboxes(tenancy: Tenancy) -> Response:
    query = Query.in_query(tenancy.request)
    return await tenancy.gateway.transfer(query.page, _matching(tenancy, query))


def _matching(tenancy: Tenancy, query: Query) -> Iterator[tuple[str, dict[str, Any]]]:
    annotations, ascending = tenancy.gateway.annotations, query.order == "asc"
    wanted = query.wanted().items()
    for place, info in sorted(_open(tenancy).items(), reverse=not ascending):
        early = query.started_after and (info.opened_at or info.created_at) < query.started_after
        if early or not query.follows(place, ascending=ascending):
            continue
        metadata = annotations.get(info.id, METADATA)
        if not (metadata and wanted <= json.loads(metadata).items()):
            continue
        if facts := annotations.get(info.id, FACTS):
            view = views.in_detail(tenancy, info, Facts.model_validate_json(facts), metadata)
            if view["state"] in query.state and query.template in ("", view["templateID"]):
                yield place, view


def _open(tenancy: Tenancy) -> dict[str, SessionInfo]:
    records = paging.every(
        tenancy.gateway.ledger.sessions.page, tenant=tenancy.tenant, state="open"
    )
    infos = (each.info() for each in records if each.live and LABELS.items() <= each.labels.items())
    return {place_of(info.opened_at or info.created_at, info.id): info for info in infos}


ROUTES = [
    route("GET", "/v2/sandboxes", list_sandboxes),
    route("GET", "/sandboxes/{id}", show),
]
