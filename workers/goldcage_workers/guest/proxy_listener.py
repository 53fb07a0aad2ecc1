"""The agent's end of the egress tunnel: takes the connections made to the proxy's port."""

import _socket
import select

from . import protocol
from .protocol import Link
from .tunnels import MAX_CONNECTIONS, Tunnels


class ProxyListener:
    """Accepts the action's connections to the proxy's port, and tunnels each to the host."""

    def __init__(self, link: Link, listener: int) -> None:
        self._link = link
        self._listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, listener)
        self._listener.setblocking(False)
        self._outbox = bytearray()
        self._opened = 0
        self.tunnels = Tunnels(self._outbox)

    def interest(self) -> dict[int, int]:
        wanted = self.tunnels.interest()
        if len(self.tunnels) < MAX_CONNECTIONS:
            wanted[self._listener.fileno()] = select.POLLIN
        return wanted

    def serve(self, ready: set[int]) -> None:
        for fd in ready:
            self.tunnels.ready(fd)
        if self._listener.fileno() in ready:
            self._accept()
        protocol.write_all(self._link.out, bytes(self._outbox))
        self._outbox.clear()

    def close(self) -> None:
        self.tunnels.close()
        self._listener.close()

    def _accept(self) -> None:
        try:
            fd, _ = self._listener._accept()  # type: ignore[attr-defined]
        except OSError:
            return
        connection = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, fd)
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._opened += 1
        number = self._opened.to_bytes(4, "big")
        self._outbox += protocol.frame(protocol.OPEN, number)
        self.tunnels.add(number, connection)
