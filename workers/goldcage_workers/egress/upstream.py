"""One connection to a server, at an address that has been checked."""

import select
import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import h11

from goldcage_core.policy import hosts
from goldcage_core.policy.public import Address
from goldcage_workers.egress import parsing
from goldcage_workers.egress.addresses import Resolver
from goldcage_workers.egress.indexes.source import Login
from goldcage_workers.egress.keyring import Keyring
from goldcage_workers.egress.packages import Packages
from goldcage_workers.egress.refusals import Failure, Hangup, Refusal
from goldcage_workers.egress.requests import MAX_HEAD_BYTES, Headers, Place
from goldcage_workers.egress.sockets import Sockets
from goldcage_workers.egress.tally import Tally

PIECE = 1 << 16
CONNECT_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the connections of one attempt have in common."""

    hosts: Sequence[str]
    packages: Packages
    keyring: Keyring
    tally: Tally
    sockets: Sockets
    resolver: Resolver
    verifying: ssl.SSLContext
    idle: float


class Way(NamedTuple):
    """Where a connection leads, and how."""

    place: Place
    secure: bool
    reason: str
    """Why it is allowed."""
    verifying: ssl.SSLContext
    proxy: Place | None = None
    """The proxy through which the worker's host reaches a package index."""
    login: Login | None = None
    """That proxy's."""


class Upstream:
    """The HTTP client's end of one connection to a server."""

    def __init__(self, shared: Shared, way: Way, addresses: Sequence[Address]) -> None:
        self._shared, self._way = shared, way
        self._http = parsing.connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._reused = False
        shared.tally.reach(way.place, way.reason)
        self._socket = self._connect(addresses, (way.proxy or way.place).port)
        try:
            self._socket.settimeout(shared.idle)
            if way.secure and way.proxy:
                self._open_tunnel()
            if way.secure:
                self._shake_hands(way.place.host)
        except BaseException:
            self.close()
            raise
        self._tally_key = shared.tally.decide(way.place, True, way.reason)

    def take_again(self, way: Way) -> bool:
        """Readies it for another request, unless it leads elsewhere or is not quiet."""
        http = self._http
        if way != self._way or not (http.our_state is http.their_state is h11.DONE):
            return False
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        if poll.poll(0) or http.trailing_data[0]:
            return False
        http.start_next_cycle()
        self._reused = True
        return True

    def send(self, event: h11.Event, secrets: Sequence[str] = ()) -> bool:
        """Sends part of a request.

        Returns False if the server has stopped listening, though it may have said why.
        """
        if isinstance(event, h11.Request) and self._way.proxy and not self._way.secure:
            url = b"http://" + dict(event.headers)[b"host"] + event.target
            event = self._for_the_proxy(event.method, url, event.headers.raw_items())
        data = self._http.send(event) or b""
        self._shared.sockets.check()
        # On record first: a send that fails may still have arrived.
        self._shared.tally.add(self._tally_key, sent=len(data), used=secrets)
        try:
            self._socket.sendall(data)
        except TimeoutError:
            raise self._stalled() from None
        except OSError:
            self._http.send_failed()
            return False
        return True

    def reply(self) -> h11.Response:
        while not isinstance(event := self._next(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                raise Failure("the server closed the connection without a reply")
        return event

    def body(self) -> Iterator[bytes]:
        """Yields the reply's body. Trailers are left out."""
        while isinstance(event := self._next(), h11.Data):
            yield bytes(event.data)

    def close(self) -> None:
        self._shared.sockets.close(self._socket)

    def _connect(self, addresses: Sequence[Address], port: int) -> socket.socket:
        sockets = self._shared.sockets
        for address in addresses:
            try:
                sock = socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET)
            except OSError:
                continue
            sockets.add(sock)
            try:
                sock.settimeout(min(CONNECT_SECONDS, self._shared.idle))
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.connect((str(address), port))
                return sock
            except OSError:
                sockets.close(sock)
        sockets.check()
        raise Failure("the host could not be reached")

    def _for_the_proxy(self, method: bytes, target: bytes, headers: Headers) -> h11.Request:
        if self._way.login:
            headers = [*headers, (b"Proxy-Authorization", self._way.login.header)]
        return h11.Request(method=method, target=target, headers=headers)

    def _open_tunnel(self) -> None:
        http = parsing.connection(h11.CLIENT, MAX_HEAD_BYTES)
        place = hosts.pattern_for(*self._way.place).encode()
        request = self._for_the_proxy(b"CONNECT", place, [(b"Host", place)])
        try:
            self._socket.sendall(http.send(request) + http.send(h11.EndOfMessage()))
            while (answer := http.next_event()) is h11.NEED_DATA:
                http.receive_data(self._socket.recv(PIECE))
        except (OSError, h11.RemoteProtocolError):
            self._shared.sockets.check()
            raise Failure("the worker's own proxy did not answer") from None
        if not (isinstance(answer, h11.Response) and answer.status_code == 200):
            raise Failure("the worker's own proxy refused the connection")

    def _shake_hands(self, host: str) -> None:
        try:
            self._socket = self._shared.sockets.wrap(self._socket, self._way.verifying, host)
            self._socket.do_handshake()
        except ssl.SSLCertVerificationError:
            raise Refusal(
                "the server's certificate could not be verified; "
                "a private authority goes in the worker's [egress] ca_file",
                502,
            ) from None
        except OSError:
            self._shared.sockets.check()
            raise Failure("the TLS handshake with the server failed") from None

    def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(self._receive())
        except h11.RemoteProtocolError:
            raise Failure("the server's reply is cut short, or is not valid HTTP/1.1") from None
        return event

    def _receive(self) -> bytes:
        broken = False
        try:
            data = self._socket.recv(PIECE)
        except TimeoutError:
            raise self._stalled() from None
        except OSError:
            data, broken = b"", True
        self._shared.sockets.check()
        if self._reused and not data:
            # The server dropped an idle connection as we sent. Clients know what to do on that.
            raise Hangup
        if broken:
            raise Failure("the connection to the server broke")
        self._reused = False
        self._shared.tally.spend(len(data))
        self._shared.tally.add(self._tally_key, received=len(data))
        return data

    def _stalled(self) -> Failure:
        return Failure(f"the server stalled for {self._shared.idle:g} s", 504)
