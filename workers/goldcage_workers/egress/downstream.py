"""One connection from the action. All that arrives on it is hostile."""

import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import suppress

import h11

from goldcage_core.policy import hosts
from goldcage_workers.egress import parsing, tls
from goldcage_workers.egress.refusals import Hangup, Refusal
from goldcage_workers.egress.requests import MAX_HEAD_BYTES, TOO_LARGE, Place, check_form, place_in
from goldcage_workers.egress.upstream import PIECE, Shared
from goldcage_workers.guest.network import DIRECT

_TLS_HANDSHAKE = b"\x16"
_LINGER_SECONDS = 2.0
_MAX_DESTINATION = 300


def notice(refusal: Refusal) -> bytes:
    """Builds the HTTP reply that tells the action of a refusal.

    The reason is in the status line too, as that is all that clients show of a CONNECT.
    """
    words = f"Goldcage: {refusal.reason}"
    return (
        f"HTTP/1.1 {refusal.status} {words}\r\nContent-Type: text/plain\r\n"
        f"Content-Length: {len(words) + 1}\r\nConnection: close\r\n\r\n{words}\n"
    ).encode()


class Downstream:
    """The HTTP server's end of one connection from the action."""

    def __init__(self, shared: Shared, sock: socket.socket) -> None:
        self._shared, self._socket = shared, sock
        self._http = parsing.connection(h11.SERVER, MAX_HEAD_BYTES)
        self._replying = False
        sock.settimeout(shared.idle)

    def destination(self) -> Place | None:
        """Reads where the connection was made to, if its client knew nothing of the proxy.

        The agent says so in a first line, which is trusted no more than a CONNECT.
        """
        if self._socket.recv(1, socket.MSG_PEEK) != DIRECT:
            return None
        line = b""
        while len(line) < _MAX_DESTINATION and (byte := self._socket.recv(1)) not in (b"", b"\n"):
            line += byte
        return place_in(line.removeprefix(DIRECT))

    def request(self) -> h11.Request:
        if self._http.our_state is not h11.IDLE:
            if not (self._http.our_state is self._http.their_state is h11.DONE):
                raise Hangup
            self._http.start_next_cycle()
            self._replying = False
        event = self._next()
        if not isinstance(event, h11.Request):
            raise Hangup
        check_form(event)
        return event

    def body(self) -> Iterator[h11.Data]:
        """Yields the request's body. Trailers are left out."""
        if self._http.they_are_waiting_for_100_continue:
            self.send(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))
        while isinstance(event := self._next(), h11.Data):
            yield event

    def send(self, event: h11.Event) -> None:
        self._replying |= isinstance(event, h11.Response)
        self._socket.sendall(self._http.send(event) or b"")

    def open_tunnel(self) -> None:
        """Answers a CONNECT."""
        if any(True for _ in self.body()) or self._http.trailing_data[0]:
            raise Refusal("nothing may be sent until CONNECT has been answered", 400)
        self._socket.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        self._http = parsing.connection(h11.SERVER, MAX_HEAD_BYTES)

    def play(self, host: str, authority: tls.Authority) -> bool:
        """Answers as `host` from here on. Says whether the action chose TLS."""
        if self._socket.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
            return False
        self._socket = self._shared.sockets.wrap(self._socket, authority.posing_as(host), None)
        try:
            self._socket.do_handshake()
        except OSError:
            self._shared.sockets.check()
            self._replying = True
            self._hold_name(host)
            raise Refusal(
                "the action's TLS handshake failed; its client must trust $SSL_CERT_FILE"
            ) from None
        self._hold_name(host)
        return True

    def refuse(self, refusal: Refusal) -> None:
        """Sends the action a refusal.

        A reply that has begun can only be cut short, which its framing gives away.
        """
        if self._replying:
            return
        with suppress(OSError):
            self._socket.sendall(notice(refusal))
            # A client that is still sending would be reset before it read that.
            socket.socket.shutdown(self._socket, socket.SHUT_WR)
            deadline = time.monotonic() + _LINGER_SECONDS
            while (left := deadline - time.monotonic()) > 0:
                self._socket.settimeout(left)
                if not socket.socket.recv(self._socket, PIECE):
                    break

    def close(self) -> None:
        if isinstance(self._socket, ssl.SSLSocket) and self._http.our_state is h11.MUST_CLOSE:
            with suppress(OSError, ValueError):  # Tells the client that nothing was cut off.
                self._socket.settimeout(_LINGER_SECONDS)
                self._socket.unwrap()
        self._shared.sockets.close(self._socket)

    def _hold_name(self, host: str) -> None:
        name = tls.name_asked_for()
        if name is not None and hosts.canonical(name) != host:
            raise Refusal("the TLS name is not the host that the connection was made to")

    def _next(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                data = self._socket.recv(PIECE)
                self._shared.sockets.check()
                if data:
                    self._shared.tally.spend(len(data))
                self._http.receive_data(data)
        except TimeoutError:
            if self._http.their_state is h11.IDLE and not self._http.trailing_data[0]:
                raise Hangup from None
            raise Refusal(f"the request stalled for {self._shared.idle:g} s", 408) from None
        except h11.RemoteProtocolError as error:
            if error.error_status_hint == 431:
                raise Refusal(TOO_LARGE, 431) from None
            raise Refusal(
                "the request is not valid HTTP/1.1, and nothing else passes", 400
            ) from None
        return event
