"""The host's ends of the tunnels: out of the sandbox to the proxy, and into it to a port."""

import errno
import os
import socket
from collections.abc import Callable
from functools import partial

from goldcage_core.policy.variables import PROXY_PORT
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.link import Broken, Link, Stalled
from goldcage_workers.guest import protocol, tunnels

MAX_PORT_CONNECTIONS = 256
CONNECT_PATIENCE = 30.0

# The agent may be done with a connection while its last bytes still wait here.
_MAX_CONNECTIONS = 2 * tunnels.MAX_CONNECTIONS


class _HostEnd:
    """The tunnels under one id, which the link serves from now until `close`."""

    def __init__(self, link: Link, frames_id: int) -> None:
        self._link = link
        self.tunnels = tunnels.Tunnels(link.outbox, frames_id)
        self._handlers = {(frames_id, kind): partial(self._hear, kind) for kind in self._kinds()}
        with link.lock:
            link.handlers.update(self._handlers)
            link.tunnels.append(self.tunnels)

    def close(self) -> None:
        with self._link.lock:
            for key in self._handlers:
                del self._link.handlers[key]
            self._link.tunnels.remove(self.tunnels)
            self.tunnels.close()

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
        super().__init__(link, protocol.STEPS)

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


class PortsEnd(_HostEnd):
    """Connects to ports on the sandbox's loopback."""

    def __init__(self, link: Link) -> None:
        super().__init__(link, protocol.PORTS)

    def connect(self, port: int) -> socket.socket:
        """Raises `OSError` as a connection made inside would, or `Broken`."""
        if port == PROXY_PORT:  # It would lend the session's grants and secrets to the caller.
            raise PermissionError(errno.EACCES, "that port is the sandbox's egress proxy")
        with Channel.beside(self._link) as channel:
            number = channel.number.to_bytes(4, "big")
            with self._link.lock:
                if len(self.tunnels) >= MAX_PORT_CONNECTIONS:
                    most = f"a session may have {MAX_PORT_CONNECTIONS} connections to its ports"
                    raise OSError(errno.EMFILE, most)
                ours, theirs = socket.socketpair()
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


def _answer(channel: Channel) -> int:
    try:
        kind, payload = channel.receive(channel.now() + CONNECT_PATIENCE)
    except Stalled:
        return errno.ETIMEDOUT
    if kind != protocol.DONE or len(payload) != 1:
        raise Broken("the sandbox broke the protocol")
    return payload[0]
