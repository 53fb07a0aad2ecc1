"""A stream that is attached to a process, which is read and written without blocking."""

import os
import socket
import threading
from contextlib import suppress

from goldcage._backends.processes.readiness import Readiness, Ready
from goldcage_core.contract import attach
from goldcage_core.errors import GoldcageError, StreamBroken

READ = 256 << 10


class Attachment:
    """Calls `ready`, on another thread, when `receive` is worth calling again.

    It is for one thread at a time, but any may end it.
    """

    def __init__(self, connection: socket.socket, ready: Ready) -> None:
        connection.setblocking(False)
        self._socket, self._ready, self._pid = connection, ready, os.getpid()
        self._decoder, self._unsent = attach.Decoder(), bytearray()
        self._readiness: Readiness | None = Readiness.join()
        self._lock = threading.RLock()

    def send(self, *messages: attach.ToWorker) -> None:
        """Sends what the socket takes now. `receive` sends the rest, and tells of a break."""
        self._unsent += b"".join(map(attach.encode, messages))
        if self._flush():
            self._watch()

    def receive(self) -> list[attach.Message]:
        """Gives some of the messages that have come. `ready` is called only after it gave none."""
        self._flush()
        while True:
            try:
                data = self._socket.recv(READ)
            except BlockingIOError:
                self._watch()
                return []
            except StreamBroken:
                raise
            except OSError:
                data = b""
            if not data:
                raise StreamBroken("the stream to the process was cut; try again")
            if messages := self._decode(data):
                return messages

    def hang_up(self) -> None:
        """Ends the stream, and so has `ready` called. It is safe in a finalizer."""
        if self._pid == os.getpid():  # A forked child's copy is of its parent's stream.
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                readiness, self._readiness = self._readiness, None
                if readiness:
                    readiness.leave(self._socket.fileno())
        self.hang_up()
        self._socket.close()

    def abort(self) -> None:
        """Closes the stream under whoever uses it, and wakes them."""
        self.close()
        if self._pid == os.getpid():
            self._ready()

    def _flush(self) -> bool:
        """Says whether some is left."""
        if self._unsent:
            try:
                del self._unsent[: self._socket.send(self._unsent)]
            except BlockingIOError:
                pass
            except OSError:  # The other end's last words may still be read.
                self._unsent.clear()
        return bool(self._unsent)

    def _watch(self) -> None:
        with self._lock:
            if readiness := self._readiness:
                readiness.watch(self._socket.fileno(), self._ready, writing=bool(self._unsent))

    def _decode(self, data: bytes) -> list[attach.Message]:
        try:
            messages = self._decoder.feed(data)
        except attach.BadMessage as error:
            problem = f"the session's worker cannot be understood ({error}); upgrade this client"
            raise GoldcageError(problem) from None
        for message in messages:
            if isinstance(message, attach.Refused):
                raise GoldcageError(f"the session's worker refused the stream: {message.reason}")
        return messages
