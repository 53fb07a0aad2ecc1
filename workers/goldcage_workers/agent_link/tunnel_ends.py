"""The host's ends of the tunnels: out of the sandbox to the proxy, and into it to a port."""

import errno
import os
import select
import socket
from collections.abc import Callable
from functools import partial
from typing import cast

from goldcage_core.policy.variables import PROXY_PORT
from goldcage_core.stream_socket import StreamSocket, is_closed, stream_pair
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.link import Broken, Link, Stalled
from goldcage_workers.guest import protocol, tunnels

MAX_PORT_CONNECTIONS = 256
CONNECT_PATIENCE = 30.0
_WAS_RESET = "the connection to the port was reset, or its session ended"

# The agent may be done with a connection while its last bytes still wait here.
_MAX_CONNECTIONS = 2 * tunnels.MAX_CONNECTIONS


class _HostEnd:
    """The tunnels under one id, which the link serves until it is closed."""

    def __init__(self, link: Link, frames_id: int, made: type[tunnels.Tunnels]) -> None:
        self._link = link
        self.tunnels = made(link.outbox, frames_id)
        with link.lock:
            for kind in self._kinds():
                link.handlers[frames_id, kind] = partial(self._hear, kind)
            link.tunnels.append(self.tunnels)

    def _kinds(self) -> tuple[int, ...]:
        return tunnels.KINDS

    def _hear(self, kind: int, payload: bytes) -> None:
        try:
            self._accept(kind, payload)
        except ValueError:
            raise Broken("the sandbox broke the protocol") from None

    def _accept(self, kind: int, payload: bytes) -> None:
        self.tunnels.accept_frame(kind, payload)


class EgressEnd(_HostEnd):
    """Turns the action's connections into sockets for the proxy, and limits their number."""

    def __init__(self, link: Link, serve: Callable[[socket.socket], None]) -> None:
        self._serve = serve
        super().__init__(link, protocol.STEPS, tunnels.Tunnels)

    def _kinds(self) -> tuple[int, ...]:
        return protocol.OPEN, *tunnels.KINDS

    def _accept(self, kind: int, payload: bytes) -> None:
        if kind != protocol.OPEN:
            super()._accept(kind, payload)
        elif len(payload) != 4 or payload in self.tunnels:
            raise ValueError("not a new connection's number")
        elif len(self.tunnels) >= _MAX_CONNECTIONS:
            self._link.outbox += protocol.frame(protocol.RESET, payload)
        else:
            ours, theirs = socket.socketpair()
            self.tunnels.add(payload, ours)
            self._serve(theirs)


class _ToClients(tunnels.PortTunnels):
    """Breaks a client's stream if its server's was reset, and notices a client that has gone.

    Otherwise a server that is silent, or stuck in a write, would keep the connection for good.
    """

    def interest(self) -> dict[int, int]:
        half_closed = (fd for fd, connection in self._by_fd.items() if not connection.reading)
        return dict.fromkeys(half_closed, select.POLLHUP) | super().interest()

    def _write(self, connection: tunnels.Connection) -> None:
        if not (connection.reading or connection.finished) and is_closed(_half(connection)):
            connection.writing = False
        super()._write(connection)
        if connection.failed and connection.reading and not connection.credit:
            self._reset(connection)
            self._drop(connection)

    def _drop(self, connection: tunnels.Connection) -> None:
        if connection.broken:
            _half(connection).cut(_WAS_RESET)
        super()._drop(connection)


class PortsEnd(_HostEnd):
    """Connects to ports on the sandbox's loopback."""

    def __init__(self, link: Link) -> None:
        super().__init__(link, protocol.PORTS, _ToClients)

    def connect(self, port: int) -> StreamSocket:
        """Raises `OSError` as a connection made inside would, or `Broken`."""
        if port == PROXY_PORT:  # It would lend the session's grants and secrets to the caller.
            raise PermissionError(errno.EACCES, "that port is the sandbox's egress proxy")
        with Channel.beside(self._link) as channel:
            number = channel.number.to_bytes(4, "big")
            with self._link.lock:
                if len(self.tunnels) >= MAX_PORT_CONNECTIONS:
                    most = f"a session may have {MAX_PORT_CONNECTIONS} connections to its ports"
                    raise OSError(errno.EMFILE, most)
                theirs, ours = stream_pair()
                self.tunnels.add(number, ours)
                request = number + port.to_bytes(2, "big")
                self._link.post(protocol.frame(protocol.CONNECT, request, protocol.PORTS))
                self._link.interrupt()  # Its reader has another socket to look at.
            try:
                if error := _answer(channel):
                    raise OSError(error, os.strerror(error))
            except BaseException:
                theirs.close()
                raise
        return theirs


def _half(connection: tunnels.Connection) -> StreamSocket:
    return cast(StreamSocket, connection.socket)


def _answer(channel: Channel) -> int:
    try:
        kind, payload = channel.receive(channel.now() + CONNECT_PATIENCE)
    except Stalled:
        return errno.ETIMEDOUT
    if kind != protocol.DONE or len(payload) != 1:
        raise Broken("the sandbox broke the protocol")
    return payload[0]
