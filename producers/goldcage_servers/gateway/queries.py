"""Refuses a misspelt query parameter. Ignored, it would widen a search or skip a wait."""

from fastapi import Request

from goldcage_core.explain import nearest, quote
from goldcage_servers.gateway.problems import Problem


async def known_parameters(request: Request) -> None:
    """Refuses a query parameter that the request's route does not have."""
    if not (request.scope["query_string"] and request.scope["path"].startswith("/v1/")):
        return
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            hint = nearest(name, known) if known else "it has none"
            raise Problem(422, f"{quote(name)} is not a parameter of this route; {hint}")
