"""What a request of E2B's works with: its caller's client, and what the operator has fixed."""

from collections.abc import Awaitable, Callable
from contextvars import Context

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from goldcage.server_api import RedisSessions, leaving
from goldcage_core.policy import Profile
from goldcage_servers.e2b.settings import E2bSettings
from goldcage_servers.gateway.deps import caller_of, gateway_of

SETTINGS = "goldcage.e2b"
"""Their place in a request's scope."""


class Tenancy:
    """One request's reach. It is the key's own tenant, also for an operator's key."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.gateway, self.caller = gateway_of(request.scope), caller_of(request.scope)
        self.settings: E2bSettings = request.scope[SETTINGS]
        self.tenant = self.caller.tenant
        self.cage, self.backend = (
            self.gateway.client(self.tenant),
            self.gateway.backend(self.tenant),
        )
        self.sessions = RedisSessions(self.backend)
        """For what the client does not do: repeating an opening, and passing content in pieces."""

    def profile(self, name: str | None) -> Profile | None:
        return self.gateway.policy.profiles.get(name or "")


def route(method: str, path: str, serve: Callable[..., Awaitable[Response]]) -> Route:
    """Makes a route whose function takes a `Tenancy`, and then the path's parameters."""

    async def endpoint(request: Request) -> Response:
        return await serve(Tenancy(request), **request.path_params)

    return Route(path, endpoint, methods=[method])


def behind(work: Awaitable[object]) -> None:
    """Clears up after a request that may have been cut, and so outside that request's context."""
    Context().run(leaving.behind, work)
