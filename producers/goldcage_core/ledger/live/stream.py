"""One stream in a relay: moves bytes between its socket and its flow, and knows when it is over."""

import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from goldcage_core.ledger.live.flow import Flow
from goldcage_core.stream_socket import StreamSocket, hang_up, is_closed

DEAD_AFTER = 30
"""Ticks without a word from the other end, after which the stream is broken."""
RESUME_AFTER = 10
"""The same for one who is attached to a process, who loses nothing by attaching again."""

RESET = "the other end reset the stream"
SILENT = "the stream's other end, or Redis, has been silent for {} s; open it again"


class Stream:
    """It belongs to the relay's thread.

    `attend` is told whether bytes have moved, and gives the reason if the stream must break.
    """

    def __init__(
        self,
        name: bytes,
        peer: bytes,
        tenant: str,
        local: socket.socket,
        attend: Callable[[bool], str | None] = lambda moved: None,
        dead_after: int = DEAD_AFTER,
    ) -> None:
        self.name, self.peer, self.local, self.flow = name, peer, local, Flow()
        self.tenant = tenant
        self.broken: str | None = None
        self.peer_gone = False
        self.watched = 0
        """The events for which its socket is registered."""
        self._attend, self._dead_after = attend, dead_after
        self._moved = self._closed = self._cut = self._passed_end = False
        local.setblocking(False)

    @property
    def events(self) -> int:
        """What to wait for on its socket."""
        reading = self.flow.room and not (self.broken or self.peer_gone)
        writing = self.flow.arrived
        return (selectors.EVENT_READ if reading else 0) | (selectors.EVENT_WRITE if writing else 0)

    @property
    def over(self) -> bool:
        flow = self.flow
        if self._cut or self.peer_gone:
            return self._cut or not flow.arrived
        done_here = self.broken or (flow.wrote_all and (self._closed or self._passed_end))
        return bool(done_here) and flow.confirmed

    def read(self) -> None:
        if not self.events & selectors.EVENT_READ:
            return
        try:
            data = self.local.recv(self.flow.room)
        except BlockingIOError:
            return
        except OSError:
            self.broken = self._must_break() or RESET
            return
        if data:
            self._moved = True
            self.flow.write(data)
        elif why := self._must_break():  # A sandbox's death looks like any other end.
            self.broken = why
        else:
            self._closed = is_closed(self.local)
            self.flow.write_end()

    def write(self) -> None:
        flow = self.flow
        if flow.arrived:
            self._moved = True
            try:
                flow.take(self.local.send(flow.arrived))
            except BlockingIOError:
                return
            except OSError:  # What it wrote before it closed is still to be passed on.
                self._closed = True
                flow.take(len(flow.arrived))
        if flow.received_all and not (flow.arrived or self._passed_end):
            self._passed_end = True
            with suppress(OSError):
                self.local.shutdown(socket.SHUT_WR)

    def lose_peer(self, why: str | None) -> None:
        """What has arrived is still passed on. If that was not all, the stream is broken."""
        self.peer_gone = True
        if not self.flow.received_all:
            self.broken = why or RESET
        with suppress(OSError):  # Or a user who writes before it reads would wait for ever.
            self.local.shutdown(socket.SHUT_RD)

    def cut(self, why: str) -> None:
        """Ends it at once."""
        self._cut, self.broken = True, why

    def tick(self) -> None:
        if why := self._must_break():
            self.cut(why)
        elif self.peer_gone:
            return
        elif self.flow.silence >= self._dead_after:
            self.lose_peer(SILENT.format(self._dead_after))
        else:
            self._closed = self._closed or (self.flow.wrote_all and is_closed(self.local))
            self.flow.tick()

    def close(self) -> None:
        if not isinstance(self.local, StreamSocket):
            hang_up(self.local)
        else:  # A reader who has had every byte has no reason to doubt them.
            self.local.finish(None if self._passed_end else self.broken)

    def _must_break(self) -> str | None:
        moved, self._moved = self._moved, False
        own = self.local.broken if isinstance(self.local, StreamSocket) else None
        return self._attend(moved) or own
