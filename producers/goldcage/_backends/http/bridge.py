"""Carries one live stream between a WebSocket and a socket pair, and never blocks."""

import logging
import selectors
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State

from goldcage._backends.http.link import LINGER, hang_up
from goldcage_core.contract.live import MAX_MESSAGE, PING_EVERY, SILENT_PINGS
from goldcage_core.stream_socket import StreamSocket, is_closed

SILENT_AFTER = SILENT_PINGS * PING_EVERY
"""Ticks, of a second each, in which a gateway may send nothing, not even a ping."""
LOST = "the connection to the gateway broke; open the stream again"

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ, _WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
# At a lower level, the library would log what passes.
_log = logging.Logger("websockets", logging.WARNING)


class Bridge:
    """Reads from either side only when the other has taken all that was read before."""

    def __init__(self, wire: socket.socket, local: StreamSocket, early: bytes) -> None:
        self._wire, self._local = wire, local
        self._frames = Protocol(Side.CLIENT, state=State.OPEN, max_size=MAX_MESSAGE, logger=_log)
        self._outgoing, self._arrived = bytearray(), bytearray()
        self._wrote_all = self._received_all = self._passed_end = self._wire_ended = False
        self._silence = self._ticks = 0
        self._watched: dict[socket.socket, int] = {}
        self.afterwards: Callable[[], object] = lambda: None
        self._done = threading.Event()
        wire.setblocking(False)
        self._parse(early)

    def close(self, until: float) -> None:
        """Ends it from another thread. If its user has closed it, what was written may arrive."""
        if is_closed(self._local):
            self._done.wait(until - time.monotonic())
        if not self._passed_end:
            self._local.cut("the client was closed")
        hang_up(self._wire)
        self._done.wait(LINGER)  # Its sockets must leave the selector before they are closed.

    def serve(self, selector: selectors.BaseSelector, readable: object) -> bool:
        """Moves what it can, registers what it waits for, and says whether it goes on."""
        try:
            if readable is self._wire:
                self._receive()
            elif readable is self._local and not self._wrote_all:
                self._read()
            self._send()
            self._deliver()
            if self._arrived or not self._wire_ended:
                sending = bool(self._outgoing) and not self._wire_ended
                reading = not (self._outgoing or self._wrote_all)
                self._watch(selector, self._wire, _READ * self._listening | _WRITE * sending)
                self._watch(selector, self._local, _READ * reading | _WRITE * bool(self._arrived))
                return True
        except Exception:  # The other bridges go on.
            _log.exception("a live stream failed")
        self._finish(selector)
        return False

    def tick(self) -> None:
        self._silence += self._listening
        if self._silence >= SILENT_AFTER:
            self._end_wire()
        elif self._wrote_all and is_closed(self._local):
            self._close(CloseCode.NORMAL_CLOSURE)
        self._ticks += 1
        if not (self._ticks % PING_EVERY or self._outgoing or self._frames.state is State.CLOSED):
            self._frames.send_pong(b"")  # The gateway's pings may wait behind unread bytes.

    @property
    def _listening(self) -> bool:
        return not (self._arrived or self._wire_ended)

    def _watch(self, selector: selectors.BaseSelector, side: socket.socket, events: int) -> None:
        if events != (watched := self._watched.get(side, 0)):
            if watched:
                selector.unregister(side)
            if events:
                selector.register(side, events, self)
            self._watched[side] = events

    def _finish(self, selector: selectors.BaseSelector) -> None:
        for side in (self._wire, self._local):
            self._watch(selector, side, 0)
        closed = self._frames.close_rcvd
        why = closed.reason if closed and closed.reason.isprintable() else ""
        self._local.finish(None if self._passed_end else why or LOST)
        with suppress(Exception):  # The link may have been closed under it.
            self.afterwards()
        self._done.set()

    def _read(self) -> None:
        try:
            data = self._local.recv(MAX_MESSAGE)
        except BlockingIOError:
            return
        except OSError:
            self._close(CloseCode.GOING_AWAY)
            return
        if self._frames.state is State.OPEN:
            self._frames.send_binary(data)
        self._wrote_all = not data
        if not data and is_closed(self._local):
            self._close(CloseCode.NORMAL_CLOSURE)

    def _close(self, code: int) -> None:
        self._wrote_all = True
        if self._frames.state is State.OPEN:
            self._frames.send_close(code)

    def _send(self) -> None:
        for data in self._frames.data_to_send():
            self._outgoing += data
        try:
            while self._outgoing:
                del self._outgoing[: self._wire.send(self._outgoing)]
        except _NOT_NOW:
            pass
        except OSError:  # What the gateway sent before it went is still to be read.
            self._outgoing.clear()
            self._take_no_more()

    def _receive(self) -> None:
        wire = self._wire
        try:
            while data := wire.recv(MAX_MESSAGE):
                self._silence = 0
                self._parse(data)
                # TLS gives one record at a time, and may hold back what `select` cannot see.
                if not isinstance(wire, ssl.SSLSocket):
                    return
                if len(self._arrived) >= MAX_MESSAGE and not wire.pending():
                    return
        except _NOT_NOW:
            return
        except OSError:
            pass
        self._end_wire()

    def _parse(self, data: bytes) -> None:
        self._frames.receive_data(data)
        for frame in self._frames.events_received():
            if isinstance(frame, Frame) and frame.opcode in (Opcode.BINARY, Opcode.CONT):
                self._arrived += frame.data
                self._received_all |= frame.opcode is Opcode.BINARY and frame.fin and not frame.data
        if self._frames.close_rcvd or self._frames.parser_exc:
            self._end_wire()

    def _deliver(self) -> None:
        try:
            if self._arrived:
                del self._arrived[: self._local.send(self._arrived)]
        except BlockingIOError:
            return
        except OSError:  # Its user has closed it, though what it wrote is still to be passed on.
            self._arrived.clear()
            if self._wrote_all:
                self._close(CloseCode.NORMAL_CLOSURE)
                self._send()
        if self._received_all and not (self._arrived or self._passed_end):
            self._passed_end = True
            with suppress(OSError):
                self._local.shutdown(socket.SHUT_WR)

    def _end_wire(self) -> None:
        self._wire_ended = True
        self._take_no_more()

    def _take_no_more(self) -> None:
        """Fails its user's writes, or one who writes before it reads would wait for ever."""
        self._wrote_all = True
        with suppress(OSError):
            self._local.shutdown(socket.SHUT_RD)
