"""Connects the host to ports on the sandbox's loopback."""

import _socket
import errno
import os
import select
import time

from .. import protocol
from ..loop import Loop
from ..tunnels import NO_LINGER, AgentEnd, Connection, PortTunnels

_ADDRESSES = ((_socket.AF_INET, "127.0.0.1"), (_socket.AF_INET6, "::1"))
_CONNECT_SECONDS = 10


class _Attempt:
    """A connection that is being made, to one of `_ADDRESSES` after another."""

    def __init__(self, number: bytes, port: int) -> None:
        self.number, self.port = number, port
        self.addresses = list(_ADDRESSES)
        self.deadline = time.monotonic() + _CONNECT_SECONDS
        self.error = 0


class _ToServers(PortTunnels):
    """Resets a server's connection if its client's broke, without waiting for it to read."""

    def _write(self, connection: Connection) -> None:
        if connection.broken and connection.finished:
            connection.unwritten.clear()
            connection.socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, NO_LINGER)
        super()._write(connection)


class Ports(AgentEnd):
    """Answers each CONNECT, and tunnels the connection.

    It refuses the `granted` ports, which lead out of the sandbox with its grants and secrets.
    """

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop, protocol.PORTS, _ToServers)
        self.granted: set[int] = set()
        self._attempts: dict[int, tuple[_socket.socket, _Attempt]] = {}
        loop.handlers[protocol.PORTS, protocol.CONNECT] = self._connect

    def interest(self) -> dict[int, int]:
        return super().interest() | dict.fromkeys(self._attempts, select.POLLOUT)

    def patience(self) -> float | None:
        return 1 if self._attempts else None

    def serve(self, ready: set[int]) -> None:
        for fd, (socket, attempt) in list(self._attempts.items()):
            if fd in ready or time.monotonic() > attempt.deadline:
                del self._attempts[fd]
                error = socket.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR)
                self._settle(socket, attempt, error if fd in ready else errno.ETIMEDOUT)
        super().serve(ready)

    def restored(self) -> None:
        super().restored()
        while self._attempts:
            self._attempts.popitem()[1][0].close()

    def _connect(self, payload: bytes) -> None:
        attempt = _Attempt(payload[:4], int.from_bytes(payload[4:], "big"))
        if attempt.port in self.granted:
            self._answer(attempt, errno.EACCES)
        else:
            self._try(attempt)
        self._flush()

    def _try(self, attempt: _Attempt) -> None:
        family, address = attempt.addresses.pop(0)
        try:
            socket = _socket.socket(family, _socket.SOCK_STREAM | os.O_NONBLOCK)
        except OSError as error:
            return self._answer(attempt, attempt.error or error.errno or errno.EIO)
        if (outcome := socket.connect_ex((address, attempt.port))) == errno.EINPROGRESS:
            self._attempts[socket.fileno()] = socket, attempt
            return None
        return self._settle(socket, attempt, outcome)

    def _settle(self, socket: _socket.socket, attempt: _Attempt, error: int) -> None:
        # With nothing listening, a socket can be given the very port, and connect to itself.
        if not error and socket.getsockname()[1] == attempt.port:
            error = errno.ECONNREFUSED
        if not error:
            socket.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
            self.tunnels.add(attempt.number, socket)
            return self._answer(attempt, 0)
        socket.close()
        attempt.error = attempt.error or error
        if attempt.addresses and error == errno.ECONNREFUSED:
            return self._try(attempt)
        return self._answer(attempt, attempt.error)

    def _answer(self, attempt: _Attempt, error: int) -> None:
        if error:
            self._outbox += protocol.frame(protocol.RESET, attempt.number, protocol.PORTS)
        asker = int.from_bytes(attempt.number, "big")
        self._outbox += protocol.frame(protocol.DONE, bytes([error]), asker)
