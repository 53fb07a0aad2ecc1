"""The Connect protocol with its JSON codec, in which the SDKs call on processes and files."""

import base64
import json
import struct
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from goldcage_core.contract.options import MIB
from goldcage_servers.e2b import refusals
from goldcage_servers.e2b.requests import Asked
from goldcage_servers.e2b.sandbox.calls import sandbox_route
from goldcage_servers.e2b.sandbox.streams import with_ticks
from goldcage_servers.e2b.sandboxes import Sandbox, stays_paused
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.streaming import stream

A = TypeVar("A", bound=Asked)
Message = dict[str, Any]

SERVICES = ("/process.Process/", "/filesystem.Filesystem/")
STREAMING = "application/connect+json"
MAX_MESSAGE = 4 * MIB
MAX_STREAM = 1 << 40
KEEPALIVE = 5.0
"""Seconds of silence after which a stream says that it lives, or ends if its sandbox is paused."""

_HEADER = struct.Struct(">BI")
_LAST = 2
_CODES = {
    400: "invalid_argument",
    401: "unauthenticated",
    403: "permission_denied",
    404: "not_found",
    409: "already_exists",
    429: "resource_exhausted",
    501: "unimplemented",
    502: "unavailable",
    503: "unavailable",
    504: "deadline_exceeded",
    507: "resource_exhausted",
}


def unary(path: str, shape: type[A], serve: Callable[[Sandbox, A], Awaitable[Message]]) -> Route:
    async def endpoint(sandbox: Sandbox) -> Response:
        return JSONResponse(await serve(sandbox, await shape.in_body(sandbox.tenancy.request)))

    return sandbox_route("POST", path, endpoint)


def server_stream(
    path: str,
    shape: type[A],
    serve: Callable[[Sandbox, A], AsyncGenerator[Message, None]],
    keepalive: Message,
) -> Route:
    async def frames(sandbox: Sandbox, asked: A) -> AsyncGenerator[bytes, None]:
        gateway, begun = sandbox.tenancy.gateway, False
        try:
            with gateway.streams.counted(gateway.visit.account):
                async with aclosing(with_ticks(serve(sandbox, asked), KEEPALIVE)) as answers:
                    async for message in answers:
                        if not message and stays_paused(await sandbox.session.info()):
                            raise refusals.paused()
                        if begun := begun or message is not None:  # Nothing may precede `start`.
                            yield _frame(message or keepalive)
            yield _frame({}, _LAST)
        except ClientDisconnect:
            raise
        except Exception as error:
            yield _frame({"error": _error(error)[1]}, _LAST)

    async def endpoint(sandbox: Sandbox) -> Response:
        messages = _messages(sandbox, shape, MAX_MESSAGE + _HEADER.size)
        asked, more = await anext(messages, None), await anext(messages, None)
        if not asked or more:
            raise Problem(400, "this call takes one message")
        source = frames(sandbox, asked)
        return await stream(source, STREAMING, {"X-Accel-Buffering": "no"}, holds=0)

    return sandbox_route("POST", path, endpoint)


def client_stream(
    path: str, shape: type[A], serve: Callable[[Sandbox, AsyncGenerator[A, None]], Awaitable[None]]
) -> Route:
    async def endpoint(sandbox: Sandbox) -> Response:
        await serve(sandbox, _messages(sandbox, shape, MAX_STREAM))
        return Response(_frame({}) + _frame({}, _LAST), media_type=STREAMING)

    return sandbox_route("POST", path, endpoint)


def respond(error: BaseException, content_type: str) -> Response:
    status, said = _error(error)
    if content_type.startswith("application/connect+"):
        return Response(_frame({"error": said}, _LAST), media_type=STREAMING)
    return JSONResponse(said, status)


def user_of(sandbox: Sandbox) -> str:
    """Gives whom a call acts as. It names that user where others put a password's owner."""
    scheme, _, encoded = sandbox.tenancy.request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return sandbox.user(None)
    with suppress(ValueError):
        return sandbox.user(base64.b64decode(encoded).decode().partition(":")[0])
    raise Problem(400, "the Authorization header does not name a user")


def timeout_of(sandbox: Sandbox) -> float | None:
    given = sandbox.tenancy.request.headers.get("connect-timeout-ms", "0")
    if not (given.isascii() and given.isdecimal() and len(given) <= 10):
        raise Problem(400, "Connect-Timeout-Ms must be a whole number of up to 10 digits")
    return int(given) / 1000 or None


def take_messages(unread: bytearray) -> list[bytes]:
    """Removes the whole messages from the start of a stream's bytes, and gives them."""
    found, at = [], 0
    while len(unread) - at >= _HEADER.size:
        flags, size = _HEADER.unpack_from(unread, at)
        if flags:
            raise refusals.unsupported("compressed messages")
        if size > MAX_MESSAGE:
            raise Problem(413, f"a message may hold {MAX_MESSAGE // MIB} MiB")
        if len(unread) < (end := at + _HEADER.size + size):
            break
        found.append(bytes(unread[at + _HEADER.size : end]))
        at = end
    del unread[:at]
    return found


async def _messages(sandbox: Sandbox, shape: type[A], most: int) -> AsyncGenerator[A, None]:
    request, unread = sandbox.tenancy.request, bytearray()
    if not request.headers.get("content-type", "").startswith(STREAMING):
        raise refusals.unsupported("that codec", f"send {STREAMING}")
    request.scope["goldcage.body"].allow_raw(most, "")
    async for piece in request.stream():
        unread += piece
        for message in take_messages(unread):
            yield shape.of(message)
    if unread:
        raise Problem(400, "the last message is cut short")


def _frame(message: Message, flags: int = 0) -> bytes:
    data = json.dumps(message).encode()
    return _HEADER.pack(flags, len(data)) + data


def _error(error: BaseException) -> tuple[int, Message]:
    status, message = refusals.describe(error, in_sandbox=True)
    return status, {"code": _CODES.get(status, "internal"), "message": message}
