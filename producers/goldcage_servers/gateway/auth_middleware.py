"""Checks every request before it is routed, so that a route is shut unless named as open."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack

from opentelemetry import trace
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goldcage_core.telemetry import tracing
from goldcage_servers.gateway.callers import (
    READS,
    WEBSOCKET,
    Caller,
    Callers,
    Credential,
    unknown_key,
)
from goldcage_servers.gateway.forwarded import Proxies
from goldcage_servers.gateway.fronts import Front, OwnApi
from goldcage_servers.gateway.limits import Body, Buckets
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.socket_reply import SocketReply
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.visits import LINK, Visit

log = logging.getLogger(__name__)

GUESSES = 20
"""Wrong keys a second from one address, past which only keys that have worked are looked up."""
REMEMBERED = 100_000
SLICE = 256 << 10
"""Bytes of an answer that are given to its connection at once."""

# A response that sets one of these keeps its own.
_SAFE_HEADERS = {
    b"x-content-type-options": b"nosniff",
    b"content-security-policy": b"default-src 'none'; frame-ancestors 'none'; sandbox",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}


class Reply:
    """Adds the safe headers to a route's response, or sends a refusal in its place."""

    def __init__(self, send: Send, body: Body, visit: Visit) -> None:
        self._send, self._body, self._visit = send, body, visit
        self.status = 0
        self._events = self._complete = False

    async def __call__(self, message: Message) -> None:
        # Whatever a route made of a body that was refused, the refusal is the answer.
        if self.status or not self._body.refusal:
            await self._pass_on(message)

    async def fail(self, error: BaseException, scope: Scope, front: Front) -> None:
        response = front.respond(error, scope)
        if not self.status:
            await response(scope, self._body, self._pass_on)
        elif self._events and not self._complete:
            await self._send({"type": "http.response.body"})
        # Any other is left unfinished, so that nobody takes part of a file for the whole.

    async def _pass_on(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, headers = message["status"], list(message.get("headers", ()))
            given = dict(headers)
            self._events = given.get(b"content-type", b"").startswith(b"text/event-stream")
            headers += [pair for pair in _SAFE_HEADERS.items() if pair[0] not in given]
            # An earlier answer on this connection may be unread, while this one is in memory.
            with self._unread(int(given.get(b"content-length", 0))):
                return await self._send({**message, "headers": headers})
        body, more = message.get("body", b""), message.get("more_body", False)
        with self._unread(len(body)):
            for at in range(0, len(body) or 1, SLICE):
                self._complete = not more and at + SLICE >= len(body)
                part = {"body": body[at : at + SLICE], "more_body": not self._complete}
                await self._send({**message, **part})
                await self._visit.link.clear.wait()
        return None

    def _unread(self, size: int) -> AbstractContextManager[None]:
        visit = self._visit
        return visit.buffers.answers.charged(visit.account, 0 if visit.streaming else size)


class AuthMiddleware:
    """Finds a request's caller, applies its limits, and ends the request if its key ends."""

    def __init__(
        self,
        app: ASGIApp,
        gateway: Gateway,
        callers: Callers,
        public: Collection[str],
        fronts: Sequence[Front] = (),
    ) -> None:
        self._app, self._gateway, self._callers, self._public = app, gateway, callers, public
        self._own = OwnApi(app)
        self._fronts = (*fronts, self._own)
        self._guesses = Buckets(GUESSES)
        self._proxies = Proxies(gateway.options)
        self._held: Counter[str] = Counter()
        self._worked: dict[int, str] = {}
        """The tenants of credentials that have worked, by their hash. It admits nobody."""
        self._refused: dict[int, float] = {}
        """When each that has not was last looked up."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        self._proxies.resolve(scope)
        if scope["type"] == "websocket":
            return await self._websocket(scope, receive, send)
        began, headers = time.monotonic(), Headers(scope=scope)
        body = scope["goldcage.body"] = Body(receive, headers, self._gateway.options)
        visit = Visit(self._gateway.buffers, scope.get(LINK))
        scope["goldcage.gateway"], reply = self._gateway, Reply(send, body, visit)
        front = next(each for each in self._fronts if each.claims(scope, headers))
        try:
            with visit.begun():
                public = scope["method"] in READS and scope["path"] in self._public
                if public and front is self._own:
                    await self._app(scope, body, reply)
                else:
                    await self._guarded(front, scope, headers, body, reply)
            if body.refusal and not reply.status:
                raise body.refusal
        except Exception as error:
            await reply.fail(body.refusal or error, scope, front)
        finally:
            body.release()
            _log(scope, reply.status, began)
        return None

    async def _websocket(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, reply = time.monotonic(), SocketReply(receive, send)
        scope["goldcage.gateway"] = self._gateway
        try:
            with Visit(self._gateway.buffers, scope.get(LINK)).begun():
                await self._guarded(self._own, scope, Headers(scope=scope), receive, reply)
        except Exception as error:
            await reply.fail(error, scope)
        finally:
            _log(scope, reply.status, began)

    async def _guarded(
        self, front: Front, scope: Scope, headers: Headers, body: Receive, reply: Send
    ) -> None:
        credential = await front.credential(scope, headers)
        limit = asyncio.timeout(None)

        def cut() -> None:
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with limit:
                with self._callers.watching(credential, cut), ExitStack() as timers:
                    caller = scope["goldcage.caller"] = await self._admit(credential, scope)
                    if (left := caller.seconds_left) is not None:
                        timers.callback(asyncio.get_running_loop().call_later(left, cut).cancel)
                    await self._serve(front, scope, headers, body, reply)
        except TimeoutError:
            if limit.expired():
                raise unknown_key() from None
            raise

    async def _admit(self, credential: Credential, scope: Scope) -> Caller:
        """Finds the caller. One who is over a limit is refused before Redis is asked."""
        address, mark = (scope.get("client") or ("",))[0], hash(credential)
        for memory in (self._worked, self._refused):
            if len(memory) > REMEMBERED:
                memory.clear()
        if known := self._worked.get(mark):
            self._gateway.requests.check(known)
            self._gateway.visit.account = known
        elif mark in self._refused:
            # A client that is stuck on a revoked key must not use up its neighbours' guesses.
            if time.monotonic() < self._refused[mark] + 1:
                raise unknown_key()
        elif delay := self._guesses.delay(address):
            raise Problem(429, "too many wrong keys came from this address", retry_after=delay)
        caller = await self._callers.find(credential)
        if not caller:
            if not (self._worked.pop(mark, None) or mark in self._refused):
                self._guesses.take(address)
            self._refused[mark] = time.monotonic()
            raise unknown_key()
        self._worked[mark] = self._gateway.visit.account = account = _account(caller)
        self._gateway.requests.take(account)
        return caller

    async def _serve(
        self, front: Front, scope: Scope, headers: Headers, body: Receive, reply: Send
    ) -> None:
        account = _account(scope["goldcage.caller"])
        if isinstance(body, Body):
            body.charge_to(account, self._held)
        with self._gateway.requests.counted(account):
            if "traceparent" not in headers:
                return await front(scope, body, reply)
            carried = {name: headers.get(name, "") for name in ("traceparent", "tracestate")}
            with trace.use_span(tracing.remote_span(carried), False, False, False):
                return await front(scope, body, reply)


def _account(caller: Caller) -> str:
    """Names whose limits apply. Operators have their own, so no busy tenant shuts them out."""
    return f"operator {caller.key_id}" if caller.operator else caller.tenant


def _log(scope: Scope, status: int, began: float) -> None:
    """Logs a request by its route, never by its path or query, which hold what users wrote."""
    method = scope.get("method", WEBSOCKET)
    routine = method in (*READS, WEBSOCKET) and status < 400
    if log.isEnabledFor(level := logging.DEBUG if routine else logging.INFO):
        caller = scope.get("goldcage.caller")
        fields = {
            "method": method,
            "route": getattr(scope.get("route"), "path", None),
            "status": status,
            "tenant": caller and caller.tenant,
            "key_id": caller and caller.key_id,
            "ms": round((time.monotonic() - began) * 1000, 1),
        }
        log.log(level, "request", extra=fields)
