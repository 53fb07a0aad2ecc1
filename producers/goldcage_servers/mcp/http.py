"""MCP as streamable HTTP, behind the gateway's keys.

The SDK keeps a connection in one process's memory. So it is run without any, and the ledger
keeps them instead: any gateway can serve any request, also after a restart.
"""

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

from goldcage_core.ledger.access.mcp_connections import Connections
from goldcage_servers.gateway.deps import caller_of
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.mcp.sandbox import Connection
from goldcage_servers.mcp.server import Context, build
from goldcage_servers.mcp.settings import McpSettings
from goldcage_servers.mcp.stored import ENDED, Stored

HEADER = "mcp-session-id"
_ID = re.compile(r"[0-9a-f]{32}")
_IN_SCOPE = "goldcage.mcp"


@asynccontextmanager
async def mount(gateway: Gateway) -> AsyncIterator[ASGIApp]:
    server = build(McpSettings.load(), _connection_of)
    # The gateway has already held the body to its own limit.
    sdk = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=1 << 30)
    async with sdk.run():
        yield _Endpoint(gateway, sdk.handle_request)


def _connection_of(ctx: Context) -> Connection:
    return cast(Connection, cast(Request, ctx.request).scope[_IN_SCOPE])


class _Endpoint:
    def __init__(self, gateway: Gateway, sdk: ASGIApp) -> None:
        self._gateway, self._sdk = gateway, sdk
        # Calls that are under way at once share one, and so its lock.
        self._busy = WeakValueDictionary[tuple[str, str], Stored]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._answer(Request(scope, receive)))(scope, receive, send)

    async def _answer(self, request: Request) -> ASGIApp:
        if request.method not in ("POST", "DELETE"):  # Nothing is ever sent unasked.
            return _refusal(405, "use POST or DELETE", headers={"Allow": "POST, DELETE"})
        tenant, body = caller_of(request.scope).tenant, await request.body()
        method, params = _peek(body)
        asked = request.headers.get("mcp-protocol-version")
        if asked is not None and asked not in HANDSHAKE_PROTOCOL_VERSIONS:
            return _needs_handshake(asked)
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
        request.scope[_IN_SCOPE] = connection
        return self._by_sdk(body, [])

    def _connection(self, tenant: str, id: str) -> Stored:
        return self._busy.setdefault((tenant, id), Stored(self._gateway, tenant, id))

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


def _needs_handshake(asked: str) -> Response:
    """Builds the answer that asks for a handshake.

    Later revisions have no connections over HTTP. On this answer, their clients fall back.
    """
    return _refusal(
        400,
        "a sandbox belongs to a connection, so use a revision that has `initialize`",
        code=types.UNSUPPORTED_PROTOCOL_VERSION,
        data={"supported": HANDSHAKE_PROTOCOL_VERSIONS, "requested": asked[:40]},
    )


def _refusal(
    status: int, message: str, headers: dict[str, str] | None = None, **more: object
) -> Response:
    error = {"code": types.INVALID_REQUEST, "message": message, **more}
    return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, status, headers)
