"""Takes the requests on one of the action's connections to their servers, one at a time."""

import logging
import socket
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress

import h11

from goldcage_core.policy import hosts
from goldcage_core.policy.public import Address
from goldcage_workers.egress import addresses, index_reads, replies, requests
from goldcage_workers.egress.downstream import Downstream
from goldcage_workers.egress.index_reads import only_reads
from goldcage_workers.egress.packages import Read, Url
from goldcage_workers.egress.refusals import Hangup, Refusal
from goldcage_workers.egress.requests import Headers, Place
from goldcage_workers.egress.tally import LISTED, UNKNOWN
from goldcage_workers.egress.tls import Authority
from goldcage_workers.egress.upstream import Shared, Upstream, Way

log = logging.getLogger(__name__)

Reply = tuple[h11.Response, Iterable[bytes]]


class Conversation:
    """Serves one of the action's connections: checks each request, forwards it, and replies."""

    def __init__(self, shared: Shared, authority: Authority, sock: socket.socket) -> None:
        self._shared, self._authority = shared, authority
        self._action = Downstream(shared, sock)
        self._server: Upstream | None = None
        self._place = self._resolved = UNKNOWN
        self._addresses: list[Address] = []
        self._tunnel: bool | None = None
        """Once the connection is tied to one place, whether it carries TLS."""

    def run(self) -> None:
        try:
            with suppress(Hangup, OSError):
                if place := self._action.destination():
                    self._admit(place)
                    self._tunnel = self._action.play(place.host, self._authority)
                while True:
                    self._answer(self._action.request())
        except Refusal as refusal:
            self._refuse(refusal)
        except Exception as error:
            # Never its message: h11 quotes the header that it objects to.
            stack = "".join(traceback.format_tb(error.__traceback__))
            log.error("the proxy failed", extra={"cause": type(error).__name__, "stack": stack})
            self._refuse(Refusal("the proxy failed; see the worker's log", 500))
        finally:
            if self._server:
                self._server.close()
            self._action.close()

    def _refuse(self, refusal: Refusal) -> None:
        self._shared.tally.decide(self._place, refusal.allowed, refusal.reason)
        if self._server:
            self._server.close()
        self._action.refuse(refusal)

    def _answer(self, request: h11.Request) -> None:
        target = request.target
        if self._tunnel is None and request.method == b"CONNECT":
            self._admit(requests.place_in(target))
            self._action.open_tunnel()
            self._tunnel = self._action.play(self._place.host, self._authority)
        elif self._tunnel is None:
            self._place, secure, path = requests.split_url(target)
            self._forward(request, secure, path)
            self._place = UNKNOWN
        elif target.startswith(b"/") or (request.method, target) == (b"OPTIONS", b"*"):
            self._forward(request, self._tunnel, target)
        else:
            place, secure, path = requests.split_url(target)
            if (place, secure) != (self._place, self._tunnel):
                raise Refusal("the URL is not on the host that the connection was made to")
            self._forward(request, secure, path)

    def _admit(self, place: Place) -> None:
        """Refuses a tunnel to a place where no request could be allowed."""
        self._place = place
        if not self._shared.packages.knows(place):
            self._resolve()

    def _resolve(self) -> None:
        place, shared = self._place, self._shared
        if place != self._resolved:
            self._addresses = addresses.checked(shared.hosts, *place, shared.resolver)
            self._resolved = place

    def _forward(self, request: h11.Request, secure: bool, path: bytes) -> None:
        shared, place = self._shared, self._place
        listed = hosts.allows(shared.hosts, *place)
        # A request that may have a login of its own, or that writes, is for the grant of `hosts`.
        logs_in = b"authorization" in dict(request.headers) or shared.keyring.trusts(place)
        own = listed and (logs_in or not only_reads(request))
        read = None if own else shared.packages.read(Url(place, secure, path), listed=listed)
        if read:
            head, body = self._read_an_index(request, read)
        elif not listed and shared.packages.knows(place):
            raise Refusal(
                "the packages grant allows only an index's pages, and the files that they link to"
            )
        else:
            head, body = self._ask_a_host(request, secure, path)
        self._action.send(head)
        for piece in body:
            self._action.send(h11.Data(data=piece))
        self._action.send(h11.EndOfMessage())

    def _read_an_index(self, request: h11.Request, read: Read) -> Reply:
        shared = self._shared
        requests.check_host(request, self._place)
        if not only_reads(request):
            raise Refusal("the packages grant is read-only: GET and HEAD, with no body", 405)
        for _ in self._action.body():
            pass
        way = index_reads.way_for(read)
        server = self._reach(way, lambda: index_reads.locate(shared, read, way))
        if server.send(index_reads.onward(shared, read, request)):
            server.send(h11.EndOfMessage())
        return index_reads.shown(shared, read, request.method, server.reply(), server.body())

    def _ask_a_host(self, request: h11.Request, secure: bool, path: bytes) -> Reply:
        self._resolve()
        headers, secrets = self._headers(request, secure)
        way = Way(self._place, secure, LISTED, self._shared.verifying)
        server = self._reach(way, lambda: self._addresses)
        heard = server.send(
            h11.Request(method=request.method, target=path, headers=headers), secrets
        )
        if heard and all(map(server.send, self._action.body())):
            server.send(h11.EndOfMessage())

        blanker, spend = self._shared.keyring.blanker, self._shared.tally.spend
        return replies.shown(server.reply(), request.method, server.body(), blanker, spend)

    def _headers(self, request: h11.Request, secure: bool) -> tuple[Headers, list[str]]:
        keyring = self._shared.keyring
        headers = requests.onward_headers(request, self._place, secure)
        headers, secrets = keyring.fill(headers, self._place, secure)
        if keyring.trusts(self._place):
            # An echo, or a stored one, fetched a few bytes at a time could not be recognised.
            headers = requests.without(headers, b"range", b"if-range", b"request-range")
        if keyring.blanker:
            headers = requests.without(headers, b"accept-encoding")
            headers.append((b"Accept-Encoding", b"identity"))
        if requests.may_hide_a_request(request):
            headers.append((b"Connection", b"close"))
        return headers, secrets

    def _reach(self, way: Way, locate: Callable[[], list[Address]]) -> Upstream:
        if self._server:
            if self._server.take_again(way):
                return self._server
            self._server.close()
            self._shared.tally.connect()  # The first was counted with the action's own.
        self._server = Upstream(self._shared, way, locate())
        return self._server
