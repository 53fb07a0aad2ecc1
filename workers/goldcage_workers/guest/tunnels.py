"""Carries many connections over the one stream. The agent and the host each run one end.

Every payload begins with its connection's four-byte number. An end may have only `WINDOW` bytes
on their way until the other grants more, so a slow reader holds up no other connection, and
an end that breaks that rule is found out before it can fill the other's memory.
"""

import _socket
import select

from . import protocol
from .loop import Loop, Part

WINDOW = 1 << 17
MAX_CONNECTIONS = 64
"""At once. The action's further ones wait to be accepted."""

KINDS = (protocol.CARRY, protocol.GRANT, protocol.FINISH, protocol.RESET)
_MAX_DATA = protocol.MAX_PAYLOAD - 4
_CUT_SHORT = b"\1"
NO_LINGER = (1).to_bytes(4, "little") + bytes(4)


class Connection:
    """One tunnelled socket, with its state of flow control."""

    def __init__(self, number: bytes, socket: _socket.socket) -> None:
        self.number = number
        self.socket = socket
        self.credit = WINDOW
        self.unwritten = bytearray()
        self.ungranted = 0
        self.reading = True
        self.writing = True
        self.finished = False  # The other end will send no more.
        self.failed = False  # The socket takes no more.
        self.broken = False  # One of the two sockets was reset.


class Tunnels:
    """One end of all the tunnelled connections.

    It never blocks: its owner polls for `interest`, and sends what gathers in `outbox`.
    """

    def __init__(self, outbox: bytearray, frames_id: int = protocol.STEPS) -> None:
        self._outbox, self._id = outbox, frames_id
        self._by_number: dict[bytes, Connection] = {}
        self._by_fd: dict[int, Connection] = {}

    def __len__(self) -> int:
        return len(self._by_number)

    def __contains__(self, number: bytes) -> bool:
        return number in self._by_number

    def add(self, number: bytes, socket: _socket.socket, first: bytes = b"") -> None:
        """Carries `first`, and then all that the socket says."""
        socket.setblocking(False)
        connection = Connection(number, socket)
        self._by_number[number] = self._by_fd[socket.fileno()] = connection
        if first:
            connection.credit -= len(first)
            self._send(protocol.CARRY, connection, first)

    def interest(self) -> dict[int, int]:
        wanted = {}
        room = len(self._outbox) < WINDOW
        for fd, connection in self._by_fd.items():
            read = select.POLLIN if room and connection.reading and connection.credit else 0
            if events := read | (select.POLLOUT if connection.unwritten else 0):
                wanted[fd] = events
        return wanted

    def ready(self, fd: int) -> None:
        if connection := self._by_fd.get(fd):
            self._read(connection)
            self._write(connection)

    def accept_frame(self, kind: int, payload: bytes) -> None:
        """Applies one frame from the other end.

        Raises `ValueError` if the other end has broken the rules.
        """
        connection, data = self._by_number.get(payload[:4]), payload[4:]
        if connection is None:
            return  # It crossed our reset.
        if kind == protocol.CARRY:
            held = len(connection.unwritten) + connection.ungranted + len(data)
            if not data or connection.finished or held > WINDOW:
                raise ValueError("data that was not granted")
            if not connection.failed:
                connection.unwritten += data
        elif kind == protocol.GRANT:
            connection.credit += int.from_bytes(data, "big")
            if connection.credit > WINDOW:
                raise ValueError("a grant for data that was not sent")
        else:
            connection.finished = True
            if kind == protocol.RESET:
                connection.reading = False
                connection.broken |= data == _CUT_SHORT
        self._write(connection)

    def abort(self) -> None:
        """Resets every socket, so that no program takes its stream for whole."""
        for connection in self._by_fd.values():
            connection.socket.setsockopt(_socket.SOL_SOCKET, _socket.SO_LINGER, NO_LINGER)
        self.close()

    def close(self) -> None:
        for connection in list(self._by_fd.values()):
            connection.broken |= connection.writing
            self._drop(connection)

    def _read(self, connection: Connection) -> None:
        if not (connection.reading and connection.credit):
            return
        try:
            data = connection.socket.recv(min(connection.credit, _MAX_DATA))
        except BlockingIOError:
            return
        except OSError:
            data, connection.broken = b"", True
        connection.credit -= len(data)
        connection.reading = bool(data)
        if data:
            self._send(protocol.CARRY, connection, data)
        else:
            self._tell_end(connection)

    def _tell_end(self, connection: Connection) -> None:
        self._send(protocol.FINISH, connection)

    def _pass_on_end(self, connection: Connection) -> None:
        connection.socket.shutdown(_socket.SHUT_WR)

    def _write(self, connection: Connection) -> None:
        try:
            if connection.unwritten:
                count = connection.socket.send(connection.unwritten, _socket.MSG_NOSIGNAL)
                del connection.unwritten[:count]
                connection.ungranted += count
            if connection.finished and connection.writing and not connection.unwritten:
                connection.writing = False
                self._pass_on_end(connection)
        except BlockingIOError:
            pass
        except OSError as error:
            connection.broken |= isinstance(error, ConnectionResetError)  # It is told only once.
            # What it had sent before it closed, such as a refusal, is still read and passed on.
            connection.failed, connection.writing = True, False
            connection.unwritten.clear()
        if connection.ungranted >= WINDOW // 4:
            self._send(protocol.GRANT, connection, connection.ungranted.to_bytes(4, "big"))
            connection.ungranted = 0
        if not (connection.reading or connection.writing):
            if not connection.finished:
                self._send(protocol.RESET, connection)
            self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        del self._by_number[connection.number], self._by_fd[connection.socket.fileno()]
        connection.socket.close()

    def _send(self, kind: int, connection: Connection, data: bytes = b"") -> None:
        self._outbox += protocol.frame(kind, connection.number + data, self._id)


class PortTunnels(Tunnels):
    """Tunnels that pass a reset on as one, so that a stream which was cut does not look whole.

    The proxy's do not, as it closes on unread bytes when it refuses a request.
    """

    def _tell_end(self, connection: Connection) -> None:
        if connection.broken:
            self._reset(connection)
        else:
            super()._tell_end(connection)

    def _pass_on_end(self, connection: Connection) -> None:
        if not connection.broken:
            super()._pass_on_end(connection)

    def _reset(self, connection: Connection) -> None:
        """The next `_write` drops it."""
        connection.broken = connection.finished = True
        connection.reading = connection.writing = False
        connection.unwritten.clear()
        self._send(protocol.RESET, connection, _CUT_SHORT)


class AgentEnd(Part):
    """The agent's end of the tunnels under one id, which joins the loop as it is made."""

    def __init__(self, loop: Loop, frames_id: int, made: type[Tunnels] = Tunnels) -> None:
        self._loop, self._id = loop, frames_id
        self._outbox = bytearray()
        self.tunnels = made(self._outbox, frames_id)
        loop.parts.append(self)
        for kind in KINDS:
            loop.handlers[frames_id, kind] = lambda data, kind=kind: self._hear(kind, data)  # type: ignore[misc]

    def interest(self) -> dict[int, int]:
        return self.tunnels.interest()

    def serve(self, ready: set[int]) -> None:
        for fd in ready:
            self.tunnels.ready(fd)
        self._flush()

    def restored(self) -> None:
        self.tunnels.abort()

    def close(self) -> None:
        self._loop.parts.remove(self)
        for kind in KINDS:
            del self._loop.handlers[self._id, kind]
        self.tunnels.close()

    def _hear(self, kind: int, payload: bytes) -> None:
        self.tunnels.accept_frame(kind, payload)
        self._flush()

    def _flush(self) -> None:
        protocol.write_all(self._loop.link.out, bytes(self._outbox))
        self._outbox.clear()
