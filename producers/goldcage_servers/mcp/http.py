"""MCP as streamable HTTP, behind the gateway's keys.

Revisions before 2026-07-28 have connections, which the SDK keeps in one process's memory. So it is
run without any, and the ledger keeps them instead: any gateway can serve any request.
"""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, cast
from weakref import WeakValueDictionary

from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.access.mcp_connections import Connections
from goldcage_servers.gateway.deps import caller_of
from goldcage_servers.gateway.problems import describe
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.visits import Visit
from goldcage_servers.mcp.handles import Handles
from goldcage_servers.mcp.server import Caller, Context, build
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.stored import ENDED, Stored, StoredPlaces

HEADER = "mcp-session-id"
_ID = re.compile(r"[0-9a-f]{32}")
_IN_SCOPE = "goldcage.mcp"


@asynccontextmanager
async def mount(gateway: Gateway) -> AsyncIterator[ASGIApp]:
    server = build(settings := McpSettings.load(), _caller_of)
    # The gateway has already held the body to its own limit.
    sdk = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=1 << 30)
    async with sdk.run():
        yield _Endpoint(gateway, sdk.handle_request, settings)


def _caller_of(ctx: Context) -> Caller:
    return cast(Caller, cast(Request, ctx.request).scope[_IN_SCOPE])


class _Endpoint:
    def __init__(self, gateway: Gateway, sdk: ASGIApp, settings: McpSettings) -> None:
        self._gateway, self._sdk = gateway, sdk
        self._has_handles = settings.handles != "never"
        self._origins = {
            each.rstrip("/") for each in settings.origins.lower().replace(",", " ").split()
        }
        # Calls that are under way at once share one, and so its lock.
        self._busy = WeakValueDictionary[tuple[str, str], Stored]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> ASGIApp:
        # Comparing it with Host would not do, as a page whose name was rebound sends both.
        if (origin := request.headers.get("origin")) and origin.lower() not in self._origins:
            return _refusal(
                403, "a web page may call this only if `origins` in [mcp] lists its own"
            )
        if request.method not in ("POST", "DELETE"):  # Nothing is ever sent unasked.
            return _refusal(405, "use POST or DELETE", headers={"Allow": "POST, DELETE"})
        tenant, body = caller_of(request.scope).tenant, await request.body()
        asked = request.headers.get("mcp-protocol-version")
        if asked is not None and asked not in HANDSHAKE_PROTOCOL_VERSIONS:
            if not self._has_handles:  # On a plain refusal, clients fall back by themselves.
                return _refusal(400, "handles are off, so use a revision that has `initialize`")
            request.scope[_IN_SCOPE] = self._caller(tenant, None)
            return self._by_sdk(body, [])

        method, params = _peek(body)
        if request.method == "POST" and method == "initialize":
            made = await self._gateway.call(
                Connections(self._gateway.ledger.connection, tenant).open
            )
            return self._by_sdk(body, [(HEADER.encode(), made.encode())])

        given = request.headers.get(HEADER)
        if not given:
            return _refusal(400, "send `initialize` first, then its Mcp-Session-Id with each call")
        connection = self._connection(tenant, given) if _ID.fullmatch(given) else None
        if not connection or not await connection.exists():
            return _refusal(404, ENDED)
        if request.method == "DELETE":
            await connection.end()
            return Response(status_code=204)
        if method == "notifications/cancelled":
            await connection.cancel(str(params.get("requestId")))
        request.scope[_IN_SCOPE] = self._caller(tenant, connection)
        return self._to_its_end(self._by_sdk(body, []))

    def _caller(self, tenant: str, connection: Stored | None) -> Caller:
        cage = self._gateway.client(tenant)
        return Caller(cage, Handles(cage, StoredPlaces(self._gateway, tenant)), connection, _detail)

    def _connection(self, tenant: str, id: str) -> Stored:
        return self._busy.setdefault((tenant, id), Stored(self._gateway, tenant, id))

    def _to_its_end(self, app: ASGIApp) -> ASGIApp:
        """Hides a hang-up from `app`. With connections, only a notification cancels a call."""

        async def answer(scope: Scope, _: Receive, send: Send) -> None:
            with Visit(self._gateway.buffers, account=self._gateway.visit.account).begun():
                await app(scope, asyncio.Future[Message], send)

        return answer

    def _by_sdk(self, body: bytes, headers: list[tuple[bytes, bytes]]) -> ASGIApp:
        """The SDK's answer to a request whose body has been read, with `headers` added."""

        async def answer(scope: Scope, receive: Receive, send: Send) -> None:
            unread: list[Message] = [{"type": "http.request", "body": body}]

            async def again() -> Message:
                return unread.pop() if unread else await receive()

            async def amended(message: Message) -> None:
                if message["type"] == "http.response.start" and message["status"] == 200:
                    message = {**message, "headers": [*message["headers"], *headers]}
                await send(message)

            await self._sdk(scope, again, amended)

        return answer


def _peek(body: bytes) -> tuple[object, dict[str, Any]]:
    """A message's method and parameters. The SDK says what is wrong with a bad one."""
    try:
        message = json.loads(body)
        return message["method"], dict(message.get("params") or {})
    except (ValueError, TypeError, KeyError, RecursionError):
        return None, {}


def _detail(error: GoldcageError) -> str:
    """Words an error for a tenant. The fleet's addresses and files go only to the log."""
    return str(describe(error)["detail"])


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)
