"""Takes every request for an address's host, before the API or the console can see it."""

import asyncio
import logging
import math
import time
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from goldcage_core.contract.live import Port
from goldcage_core.errors import (
    GoldcageError,
    InvalidAction,
    Overloaded,
    PortClosed,
    SessionEnded,
    SessionNotFound,
    SessionPaused,
    StreamBroken,
)
from goldcage_core.ledger.access.addresses import ANNOUNCED_FOR, LABEL, Addresses, Found
from goldcage_servers.gateway import problems
from goldcage_servers.gateway.auth_middleware import GUESSES, REMEMBERED
from goldcage_servers.gateway.forwarded import Proxies
from goldcage_servers.gateway.limits import Buckets
from goldcage_servers.gateway.live import dialled
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.visits import LINK, Visit
from goldcage_servers.previews.exchange import Exchange, Refusal
from goldcage_servers.previews.headers import IMPOSED, Ends
from goldcage_servers.previews.hosts import hosts_of, names_an_address
from goldcage_servers.previews.lifetimes import Lifetimes

log = logging.getLogger(__name__)

_REFUSALS_HEADERS = {name.decode(): value.decode() for name, value in IMPOSED.items()} | {
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; sandbox",
    "cache-control": "no-store",
    "connection": "close",  # The request's body may be unread.
}


class PreviewMiddleware:
    """Finds a request's address, applies its tenant's limits, and passes it to the sandbox."""

    def __init__(self, app: ASGIApp, gateway: Gateway) -> None:
        self._app, self._gateway = app, gateway
        self._addresses = Addresses(gateway.ledger.connection)
        self._lifetimes = Lifetimes(gateway, self._addresses)
        self._domain, self._pattern = gateway.options.previews, gateway.options.address_pattern
        self._proxies, self._guesses = Proxies(gateway.options), Buckets(GUESSES)
        self._worked: dict[int, str] = {}
        """The tenants of addresses that have worked, by their hash. It admits nobody."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        hosts, domain = hosts_of(scope["headers"]), self._domain
        if not (names_an_address(hosts) or (domain and any(map(domain.may_share_cookies, hosts)))):
            return await self._app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        visit, began, status = Visit(self._gateway.buffers, scope.get(LINK)), time.monotonic(), 0

        async def answer(message: Message) -> None:
            nonlocal status
            status = status or message["status"]
            await send(message)

        with suppress(ClientDisconnect):
            try:
                with visit.begun():
                    await self._serve(self._label(hosts), scope, receive, answer)
            except ClientDisconnect:
                raise
            except Exception as error:
                # One that has begun is left unfinished, so that nobody takes a part for the whole.
                refusal = _refusal(error)
                if not status:
                    await _response(refusal)(scope, receive, answer)
        # Never its host, which is the secret, nor its path.
        ms = round((time.monotonic() - began) * 1000, 1)
        log.debug("preview", extra={"status": status, "tenant": visit.account or None, "ms": ms})
        return None

    def _label(self, hosts: list[str]) -> str:
        label, _, domain = hosts[0].partition(".")
        if not self._domain:
            raise Refusal(421, "this gateway serves no addresses, as it has no preview_domain")
        if len(hosts) > 1 or domain != self._domain.name or not LABEL.fullmatch(label):
            raise Refusal(421, "this host is no address, and is too near to them to serve the API")
        return label

    async def _serve(self, label: str, scope: Scope, receive: Receive, send: Send) -> None:
        gateway, found = self._gateway, await self._admit(label, scope)
        address, limit, visit = found.address, asyncio.timeout(None), gateway.visit
        scheme, host = (self._pattern or "").partition(":")[0], Headers(scope=scope)["host"]
        ends = Ends(scheme.encode(), host.lower().encode("latin-1"), address.port)
        exchange = Exchange(scope, receive, send, ends, gateway.options)
        via = f"url:{address.key_id}" if address.key_id else "url"

        def cut() -> None:
            if not limit.expired():
                limit.reschedule(0)

        try:
            async with limit:
                with (
                    gateway.requests.counted(visit.account),
                    self._lifetimes.watching(label, found, cut),
                    visit.on_hang_up(cut),
                ):
                    async with dialled(gateway, found.session, Port(address.port), via) as stream:
                        await exchange.run(stream)
        except TimeoutError:
            if not limit.expired():
                raise
            visit.check()
            raise (_stopping() if gateway.closing else _unknown()) from None

    async def _admit(self, label: str, scope: Scope) -> Found:
        """Finds the address. A visitor who is over a limit is refused before Redis is asked."""
        self._proxies.resolve(scope)
        gateway, visitor, mark = self._gateway, (scope.get("client") or ("",))[0], hash(label)
        if len(self._worked) > REMEMBERED:
            self._worked.clear()
        if known := self._worked.get(mark):
            gateway.requests.check(known)
            gateway.visit.account = known
        elif delay := self._guesses.delay(visitor):
            raise Refusal(429, "too many unknown addresses were asked for from here", delay)
        if not (found := await gateway.ask(self._addresses.find, label)):
            self._worked.pop(mark, None)
            self._guesses.take(visitor)
            raise _unknown()
        self._worked[mark] = gateway.visit.account = found.session.tenant
        gateway.requests.take(found.session.tenant)
        return found

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not (pattern := self._pattern):
            return await self._app(scope, receive, send)

        async def announce() -> float:
            try:
                await self._gateway.ask(self._addresses.announce, pattern)
            except GoldcageError:
                return 1
            return ANNOUNCED_FOR / 12

        async def keep_announcing(pause: float) -> None:
            while not self._gateway.closing:
                await asyncio.sleep(pause)
                pause = await announce()

        announcing = asyncio.create_task(keep_announcing(await announce()))
        try:
            return await self._app(scope, receive, send)
        finally:
            announcing.cancel()


def _unknown() -> Refusal:
    return Refusal(404, "this address is unknown, or has stopped; `session.url` makes a new one")


def _stopping() -> Refusal:
    return Refusal(503, "this gateway is stopping; send the request again", 1)


def _refusal(error: Exception) -> Refusal:
    """Puts an error in words for a stranger, who is told nothing of the session or the policy."""
    match error:
        case Refusal():
            return error
        case SessionEnded() | SessionNotFound():
            return _unknown()
        case SessionPaused():
            return Refusal(503, "this address's sandbox is still resuming; try again", 1)
        case PortClosed():
            return Refusal(502, "nothing listens on this address's port; start its server", 1)
        case InvalidAction():
            return Refusal(403, "this port may not be reached; `session.connect` says why")
        case Overloaded() | Problem(status_code=429):
            return Refusal(429, "this address's owner has too many requests under way", 1)
        case StreamBroken() | ConnectionResetError() | BrokenPipeError():
            return Refusal(502, "the connection to the sandbox broke", 1)
    status = 500 if problems.describe(error)["status"] == 500 else 503  # This logs the cause.
    return Refusal(status, "this address cannot be served now; the fleet's logs say why", 1)


def _response(refusal: Refusal) -> PlainTextResponse:
    seconds = refusal.retry_after
    later = {"retry-after": str(math.ceil(seconds))} if seconds else {}
    return PlainTextResponse(f"Goldcage: {refusal}\n", refusal.status, _REFUSALS_HEADERS | later)
