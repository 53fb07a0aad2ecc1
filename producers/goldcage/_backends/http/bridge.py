"""The thread that carries one live stream between a WebSocket and a socket pair."""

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

from goldcage_core.contract.live import MAX_MESSAGE, PING_EVERY
from goldcage_core.stream_socket import StreamSocket, is_closed

TICK = 1.0
SILENT_AFTER = 3 * PING_EVERY
"""Ticks in which a gateway sends nothing, not even a ping, after which it counts as gone."""
LOST = "the connection to the gateway broke; open the stream again"

_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_READ, _WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE
# With two sockets, it needs no descriptor of its own and no system call to change what it watches.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
# At a lower level, the library would log what passes.
_log = logging.Logger("websockets", logging.WARNING)


class Bridge:
    """Reads from either side only when the other has taken all that was read before.

    One thread does it all, since TLS must not be read and written at once.
    """

    def __init__(self, wire: socket.socket, local: StreamSocket, early: bytes) -> None:
        self._wire, self._local = wire, local
        self._frames = Protocol(Side.CLIENT, state=State.OPEN, max_size=MAX_MESSAGE, logger=_log)
        self._outgoing, self._arrived = bytearray(), bytearray()
        self._wrote_all = self._received_all = self._passed_end = self._wire_ended = False
        self._silence = 0
        self._done = threading.Event()
        wire.setblocking(False)
        self._parse(early)

    def start(self, afterwards: Callable[[], object]) -> None:
        threading.Thread(target=self._run, args=[afterwards], name="bridge", daemon=True).start()

    def flush(self, until: float) -> None:
        """Waits, if its user has closed it, for what was written to arrive."""
        if is_closed(self._local):
            self._done.wait(until - time.monotonic())

    def _run(self, afterwards: Callable[[], object]) -> None:
        try:
            # The link closes the wire if it is closed itself, and that leaves nothing to carry.
            with suppress(OSError, ValueError), _Selector() as selector:
                self._carry(selector)
        finally:
            closed = self._frames.close_rcvd
            why = closed.reason if closed and closed.reason.isprintable() else ""
            self._local.finish(None if self._passed_end else why or LOST)
            self._done.set()
            afterwards()

    def _carry(self, selector: selectors.BaseSelector) -> None:
        watched = {self._wire: 0, self._local: 0}
        while True:
            self._send()
            self._deliver()
            if self._wire_ended and not self._arrived:
                return
            listening = not (self._arrived or self._wire_ended)
            reading = not (self._outgoing or self._wrote_all or self._wire_ended)
            for side, events in (
                (self._wire, _READ * listening | _WRITE * bool(self._outgoing)),
                (self._local, _READ * reading | _WRITE * bool(self._arrived)),
            ):
                if events != watched[side]:
                    if watched[side]:
                        selector.unregister(side)
                    if events:
                        selector.register(side, events)
                    watched[side] = events
            if not (ready := selector.select(TICK)):
                self._tick(listening)
            for found, events in ready:
                if events & _READ and found.fileobj is self._wire:
                    self._receive()
                elif events & _READ and not self._wrote_all:
                    self._read()

    def _tick(self, listening: bool) -> None:
        self._silence += listening
        if self._silence >= SILENT_AFTER or self._wire.fileno() < 0:
            self._end_wire()
        elif self._wrote_all and is_closed(self._local):
            self._close(CloseCode.NORMAL_CLOSURE)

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
