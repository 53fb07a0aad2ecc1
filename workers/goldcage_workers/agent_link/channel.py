"""The host's end of the stream. It believes nothing, and never waits without a deadline."""

import fcntl
import select
import socket
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from goldcage_workers.guest import protocol
from goldcage_workers.guest.protocol import HEADER_BYTES, MAX_PAYLOAD
from goldcage_workers.guest.tunnels import Tunnels


class Broken(Exception):
    """Raised when the stream is of no more use. The message never holds what the sandbox sent."""


class Closed(Broken):
    """Raised when the other end has gone."""


class Stalled(Broken):
    """Raised when the deadline passed. Nothing was lost, so the caller may wait again."""


class Refused(Broken):
    """Raised when the agent says that the task cannot run in a sandbox of this shape."""


class Channel:
    """Sends frames to an agent and receives its frames.

    It holds little more than a frame of what has been received.
    """

    def __init__(self, stream: socket.socket, now: Callable[[], float] = time.monotonic) -> None:
        self._stream = stream
        self.now = now
        """The clock that its deadlines go by."""
        self._unread = bytearray()
        self.outbox = bytearray()
        """Frames to send while waiting to receive, so that neither side can block the other."""
        self.tunnels: Tunnels | None = None
        """Served while waiting, too."""
        stream.setblocking(False)

    @property
    def drained(self) -> bool:
        return not (self._unread or self.outbox)

    def gather(self) -> None:
        """Takes in what has arrived by now, and no more, for `receive` to give without waiting."""
        with suppress(OSError, ValueError):
            arrived = fcntl.ioctl(self._stream, termios.FIONREAD, bytes(4))
            self._unread += self._stream.recv(int.from_bytes(arrived, sys.byteorder))

    def send(self, frames: bytes, deadline: float) -> None:
        rest = memoryview(frames)
        while rest:
            try:
                rest = rest[self._stream.send(rest, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                self._wait(select.POLLOUT, deadline)
            except OSError:
                raise Closed("the sandbox died") from None

    def receive(self, deadline: float) -> tuple[int, bytes]:
        while not (end := self._has_frame()):
            self._fill(deadline)
        kind, payload = self._unread[0], bytes(self._unread[HEADER_BYTES:end])
        del self._unread[:end]
        return kind, payload

    def expect(self, wanted: int, deadline: float) -> bytes:
        """Receives a frame of the `wanted` kind, and returns its payload.

        It is for use before an action starts, when a fault's text cannot be the action's own.
        """
        kind, payload = self.receive(deadline)
        if kind in (protocol.FAULT, protocol.REFUSED):
            raise (Broken if kind == protocol.FAULT else Refused)(printable(payload[:300]))
        if kind != wanted:
            raise Broken("the sandbox broke the protocol")
        return payload

    def _has_frame(self) -> int:
        """The length of the next frame if it is here whole, or else 0."""
        if len(self._unread) < HEADER_BYTES:
            return 0
        end = HEADER_BYTES + int.from_bytes(self._unread[1:HEADER_BYTES], "big")
        if end > HEADER_BYTES + MAX_PAYLOAD:
            raise Broken("the sandbox sent an oversized frame")
        return end if len(self._unread) >= end else 0

    def _fill(self, deadline: float, also: int = 0, wake: int | None = None) -> None:
        """Waits once, and takes in what has come, if anything."""
        self._wait(select.POLLIN | also, deadline, wake)
        try:
            data = self._stream.recv(HEADER_BYTES + MAX_PAYLOAD)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            raise Closed("the sandbox died")
        self._unread += data

    def _flush(self) -> None:
        if self.outbox:
            # If the other end has gone, what it sent before that is still to be read.
            with suppress(OSError):
                del self.outbox[: self._stream.send(self.outbox, socket.MSG_NOSIGNAL)]

    def _wait(self, event: int, deadline: float, wake: int | None = None) -> None:
        """Returns once the stream may be ready, which the caller must find out."""
        left = deadline - self.now()
        if left <= 0:
            raise Stalled("the sandbox stopped answering")
        self._flush()
        poller = select.poll()
        if wake is not None:
            poller.register(wake, select.POLLIN)
        try:
            poller.register(self._stream, event | (select.POLLOUT if self.outbox else 0))
        except ValueError:
            raise Closed("the sandbox was destroyed") from None
        if self.tunnels is None:
            poller.poll(left * 1000)
            return
        for fd, events in self.tunnels.interest().items():
            poller.register(fd, events)
        for fd, _ in poller.poll(left * 1000):
            self.tunnels.ready(fd)


def is_quiet(stream: socket.socket) -> bool:
    """Says whether the stream has nothing to read.

    A waiting agent says nothing, so anything to read means that it is dead or worse.
    """
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    return not poller.poll(0)


def printable(raw: bytes) -> str:
    """Decodes bytes into one line that is safe in a log or a terminal."""
    text = raw.decode(errors="replace")
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
