"""The host's end of the egress tunnel: hands each of the action's connections to the proxy."""

import socket
from collections.abc import Callable

from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.guest import protocol, tunnels

KINDS = (protocol.OPEN, *tunnels.KINDS)

# The agent may be done with a connection while its last bytes still wait here.
_MAX_CONNECTIONS = 2 * tunnels.MAX_CONNECTIONS
_MAX_UNSENT = 2 * _MAX_CONNECTIONS * protocol.MAX_PAYLOAD


class EgressEnd:
    """Turns the agent's tunnel frames into sockets for the proxy, and limits their number."""

    def __init__(self, channel: Channel, serve: Callable[[socket.socket], None]) -> None:
        self._channel = channel
        self._serve = serve
        self._tunnels = channel.tunnels = tunnels.Tunnels(channel.outbox)

    def accept_frame(self, kind: int, payload: bytes) -> None:
        if len(self._channel.outbox) > _MAX_UNSENT:
            raise Broken("the sandbox stopped reading")
        if kind == protocol.OPEN:
            return self._open(payload)
        try:
            return self._tunnels.accept_frame(kind, payload)
        except ValueError:
            raise Broken("the sandbox broke the protocol") from None

    def close(self) -> None:
        self._channel.tunnels = None
        self._tunnels.close()

    def _open(self, number: bytes) -> None:
        if len(number) != 4 or number in self._tunnels:
            raise Broken("the sandbox broke the protocol")
        if len(self._tunnels) >= _MAX_CONNECTIONS:
            self._channel.outbox += protocol.frame(protocol.RESET, number)
            return
        ours, theirs = socket.socketpair()
        self._tunnels.add(number, ours)
        self._serve(theirs)
