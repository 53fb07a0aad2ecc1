"""Turns Docker's attachment to a container into the plain stream that the agent speaks on."""

import socket
import threading
from contextlib import suppress

from goldcage_workers.agent_link.channel import printable

_PIECE = 1 << 16
_HEADER_BYTES = 8
_STDOUT = 1


class Attachment:
    """A container's standard streams. Docker takes raw input, but frames stdout and stderr."""

    def __init__(self, daemon: socket.socket) -> None:
        self._daemon = daemon
        self._complaint = b""
        daemon.settimeout(None)
        self.stream, self._near = socket.socketpair()
        self._pumps = [
            threading.Thread(target=pump, name="docker-attachment", daemon=True)
            for pump in (self._send, self._receive)
        ]
        for pump in self._pumps:
            pump.start()

    @property
    def complaint(self) -> str:
        """The last line of stderr. Use it only before an action has begun."""
        return printable(self._complaint.strip().rpartition(b"\n")[2])

    def close(self) -> None:
        for end in (self._daemon, self._near):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        for pump in self._pumps:
            pump.join()
        for end in (self._daemon, self._near, self.stream):
            end.close()

    def _send(self) -> None:
        with suppress(OSError):
            while data := self._near.recv(_PIECE):
                self._daemon.sendall(data)

    def _receive(self) -> None:
        with suppress(OSError), self._daemon.makefile("rb") as frames:
            while len(header := frames.read(_HEADER_BYTES)) == _HEADER_BYTES:
                left = int.from_bytes(header[4:], "big")
                while left and (data := frames.read(min(left, _PIECE))):
                    left -= len(data)
                    if header[0] == _STDOUT:
                        self._near.sendall(data)
                    else:
                        self._complaint = (self._complaint + data)[-300:]
        with suppress(OSError):
            self._near.shutdown(socket.SHUT_RDWR)
