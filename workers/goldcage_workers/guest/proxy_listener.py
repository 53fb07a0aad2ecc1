"""The agent's end of the egress tunnel: takes the connections that are to leave the sandbox."""

import _socket
import select

from . import network, protocol
from .loop import Loop
from .stand_ins import StandIns
from .tunnels import MAX_CONNECTIONS, AgentEnd
from .view import View


class ProxyListener(AgentEnd):
    """Accepts connections to the proxy's port or to a granted host, and tunnels each to the host.

    `namespace` is a descriptor of the action's network namespace, if that may not be the agent's.
    """

    def __init__(self, loop: Loop, view: View, listener: int, namespace: int | None = None) -> None:
        self._listener = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, listener)
        self._listener.setblocking(False)
        self._stand_ins = StandIns(network.settle(view), namespace)
        self._opened = 0
        super().__init__(loop, protocol.STEPS)

    def local_ports(self) -> set[int]:
        """Returns the ports of 127.0.0.1 that stand in for a granted host's."""
        places = (each.getsockname() for each in self._stand_ins.listeners.values())
        return {port for address, port in places if address == "127.0.0.1"}

    def interest(self) -> dict[int, int]:
        sockets = [self._stand_ins.resolver]
        if len(self.tunnels) < MAX_CONNECTIONS:
            sockets += [self._listener, *self._stand_ins.listeners.values()]
        return super().interest() | {each.fileno(): select.POLLIN for each in sockets if each}

    def serve(self, ready: set[int]) -> None:
        stand_ins = self._stand_ins
        listened = len(self.tunnels) < MAX_CONNECTIONS
        for fd in ready:
            self.tunnels.ready(fd)
        if self._listener.fileno() in ready:
            self._accept(self._listener, b"")
        for (host, port), listener in stand_ins.listeners.items():
            if listener.fileno() in ready:
                stand_ins.note_use((host, port))
                self._accept(listener, network.DIRECT + f"{host}:{port}\n".encode())
        if listened:  # Or connections may be waiting, unseen.
            stand_ins.close_idle()
        if stand_ins.resolver and stand_ins.resolver.fileno() in ready:
            stand_ins.answer()
        self._flush()

    def close(self) -> None:
        super().close()
        self._stand_ins.close()
        self._listener.close()

    def _accept(self, listener: _socket.socket, first: bytes) -> None:
        if len(self.tunnels) >= MAX_CONNECTIONS:
            return
        try:
            fd, _ = listener._accept()  # type: ignore[attr-defined]
        except OSError:
            return
        connection = _socket.socket(_socket.AF_INET, _socket.SOCK_STREAM, 0, fd)
        connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
        self._opened += 1
        number = self._opened.to_bytes(4, "big")
        self._outbox += protocol.frame(protocol.OPEN, number)
        self.tunnels.add(number, connection, first)
