"""One connection to a server, at an address that has been checked."""

import select
import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import h11

from goldcage_core.policy.public import Address
from goldcage_workers.egress.addresses import Resolver
from goldcage_workers.egress.keyring import Keyring
from goldcage_workers.egress.refusals import Failure, Hangup, Refusal
from goldcage_workers.egress.requests import MAX_HEAD_BYTES, Place
from goldcage_workers.egress.sockets import Sockets
from goldcage_workers.egress.tally import Tally

PIECE = 1 << 16
CONNECT_SECONDS = 10.0


@dataclass(frozen=True, kw_only=True)
class Shared:
    """What the connections of one attempt have in common."""

    hosts: Sequence[str]
    keyring: Keyring
    tally: Tally
    sockets: Sockets
    resolver: Resolver
    verifying: ssl.SSLContext
    idle: float


class Upstream:
    """The HTTP client's end of one connection to a server."""

    def __init__(
        self, shared: Shared, place: Place, secure: bool, addresses: Sequence[Address]
    ) -> None:
        self._shared, self._way = shared, (place, secure)
        self._http = h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
        self._reused = False
        shared.tally.reach(place)
        self._socket = self._connect(addresses, place.port)
        try:
            self._socket.settimeout(shared.idle)
            if secure:
                self._shake_hands(place.host)
        except BaseException:
            self.close()
            raise
        self._tally_key = shared.tally.decide(place, True, "listed in the profile")

    def take_again(self, place: Place, secure: bool) -> bool:
        """Readies it for another request, unless it leads elsewhere or is not quiet."""
        http = self._http
        if (place, secure) != self._way or not (http.our_state is http.their_state is h11.DONE):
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

    def _shake_hands(self, host: str) -> None:
        try:
            self._socket = self._shared.sockets.wrap(self._socket, self._shared.verifying, host)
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
