"""How another product's protocol is served beside the gateway's own."""

from typing import Protocol

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from goldcage_servers.gateway import problems
from goldcage_servers.gateway.callers import WEBSOCKET, Credential, presented


class Front(Protocol):
    """A protocol. `AuthMiddleware` holds its requests to the same keys and limits as any other."""

    def claims(self, scope: Scope, headers: Headers) -> bool:
        """Says whether a request is of this protocol."""

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        """Reads what the request offers, or raises. It need not be in force."""

    def respond(self, error: BaseException, scope: Scope) -> Response:
        """Words a refusal or a failure, the middleware's too. `problems.describe` has its facts."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serves a caller who has been let in. What it raises goes to `respond`."""


class OwnApi:
    """The front for all that no other claims."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    def claims(self, scope: Scope, headers: Headers) -> bool:
        return True

    async def credential(self, scope: Scope, headers: Headers) -> Credential:
        return presented(scope.get("method", WEBSOCKET), headers)

    def respond(self, error: BaseException, scope: Scope) -> Response:
        return problems.respond(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)
