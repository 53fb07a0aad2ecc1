"""Refuses what a route would ignore. Ignored, it would widen a search or skip a wait."""

from collections import Counter
from typing import Any, get_origin

from fastapi import Request

from goldcage_core.explain import nearest, quote
from goldcage_servers.gateway.problems import Problem


async def nothing_ignored(request: Request) -> None:
    """Refuses a query parameter or a body that the request's route does not take."""
    if not request.scope["path"].startswith("/v1/"):
        return
    route = request.scope["route"]
    if request.scope["query_string"]:
        _check_parameters(request, route)
    if route.body_field or "requestBody" in (route.openapi_extra or ()):
        return
    sent = (
        request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers
    )
    # Some libraries send an empty object with every POST.
    if sent and b"".join((await request.body()).split()) not in (b"", b"{}", b"null"):
        raise Problem(422, "this route takes no body; /openapi.json lists its parameters")


def _check_parameters(request: Request, route: Any) -> None:
    known = {field.alias: field for field in route.dependant.query_params}
    for name, count in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known:
            hint = nearest(name, known) if known else "it has none"
            raise Problem(422, f"{quote(name)} is not a parameter of this route; {hint}")
        if count > 1 and get_origin(known[name].field_info.annotation) is not list:
            raise Problem(422, f"{quote(name)} is given twice; this route takes one")
