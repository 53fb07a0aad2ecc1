"""Tells E2B's requests from the gateway's own, and finds each one's key or token."""

import asyncio
import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route
from starlette.types import Receive, Scope, Send

from goldcage_core.explain import quote
from goldcage_servers.e2b import refusals
from goldcage_servers.e2b.control import (
    build_files,
    builds,
    creating,
    lifecycle,
    listing,
    snapshots,
    templates,
)
from goldcage_servers.e2b.sandbox import (
    cells,
    connect,
    contexts,
    files,
    processes,
    transfers,
    watches,
)
from goldcage_servers.e2b.sandbox.signatures import Signatures
from goldcage_servers.e2b.settings import E2bSettings
from goldcage_servers.e2b.tenancy import SETTINGS
from goldcage_servers.gateway.callers import Credential, of_key, of_token
from goldcage_servers.gateway.fronts import Front
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway

_CONTROL_PATH = re.compile(r"(/v[2-9])?/(sandboxes|snapshots|templates|volumes|secrets|teams)(/|$)")
_PORTS = ("49983", "49999")
"""Those of E2B's agent and of its code interpreter."""


def fronts(gateway: Gateway) -> list[Front]:
    settings = E2bSettings.load()
    control = (creating, lifecycle, listing, snapshots, templates, builds, build_files)
    inside = (processes, files, watches, transfers, cells, contexts)
    return [
        InSandbox(gateway, settings, [route for each in inside for route in each.ROUTES]),
        Uploads(gateway, settings, [build_files.RECEIVE]),
        Control(gateway, settings, [route for each in control for route in each.ROUTES]),
    ]


class _Routes:
    """Serves some routes. A request's work stops when its caller hangs up."""

    def __init__(self, gateway: Gateway, settings: E2bSettings, routes: Sequence[Route]) -> None:
        self._gateway, self._settings, self._routes = gateway, settings, routes

    def respond(self, error: BaseException, scope: Scope) -> Response:
        return refusals.respond(error, in_sandbox=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, limit = self._route(scope), asyncio.timeout(None)
        try:
            async with limit:
                with self._gateway.visit.on_hang_up(lambda: limit.reschedule(0)):
                    await route.app(scope, receive, send)
        except TimeoutError:
            if limit.expired():
                raise ClientDisconnect from None
            raise

    def _route(self, scope: Scope) -> Route:
        for route in self._routes:
            match, parameters = route.matches(scope)
            if match == Match.FULL:
                scope.update(parameters, route=route, **{SETTINGS: self._settings})
                return route
        what = f"{scope['method']} {quote(scope['path'], 200)}"
        raise Problem(501, f"Goldcage does not support this call of E2B's: {what}")


class Control(_Routes):
    """The requests that come with a key."""

    def claims(self, scope: Scope, headers: Headers) -> bool:
        return bool(_CONTROL_PATH.match(scope["path"]))

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        if not (key := headers.get("x-api-key")):
            raise Problem(
                401, "no key was sent; set E2B_API_KEY to one from `goldcage keys create`"
            )
        return of_key(key)


class Uploads(_Routes):
    """The requests that bring a template's files, with a token in their address."""

    def claims(self, scope: Scope, headers: Headers) -> bool:
        return bool(
            scope["method"] == "PUT" and scope["path"].startswith(f"{build_files.UPLOADS}/")
        )

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        return of_token(Request(scope).query_params.get("token", ""))


class InSandbox(_Routes):
    """The requests that come with one sandbox's token, or with a signature made with it."""

    def __init__(self, gateway: Gateway, settings: E2bSettings, routes: Sequence[Route]) -> None:
        super().__init__(gateway, settings, routes)
        self._signatures = Signatures(gateway)
        self._starts = tuple({route.path.partition("{")[0] for route in routes})

    def claims(self, scope: Scope, headers: Headers) -> bool:
        if "e2b-sandbox-id" in headers:
            return True
        # Every request to the gateway comes by here, so most must be turned away at a glance.
        return scope["path"].startswith(self._starts) and any(
            route.matches(scope)[0] == Match.FULL for route in self._routes
        )

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        if (port := headers.get("e2b-sandbox-port", _PORTS[0])) not in _PORTS:
            mend = "use Goldcage's own `session.url` with the sandbox's id"
            raise refusals.unsupported(f"reaching port {quote(port)} in this way", mend)
        token = headers.get("x-access-token") or headers.get("e2b-traffic-access-token", "")
        request = Request(scope)
        if not token and scope["path"] == "/files" and "signature" in request.query_params:
            token = await self._signatures.token_of(request)
        credential = of_token(token)
        if headers.get("e2b-sandbox-id", credential.subject) != credential.subject:
            raise Problem(401, "the token is for another sandbox")
        return credential

    def respond(self, error: BaseException, scope: Scope) -> Response:
        if scope["path"].startswith(connect.SERVICES):
            return connect.respond(error, Headers(scope=scope).get("content-type", ""))
        return refusals.respond(error, in_sandbox=True)
