"""The one thread that carries all of a process's streams, and keeps its subscription up."""

import logging
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from goldcage_core.ledger.live import packets
from goldcage_core.ledger.live.pubsub import PubSub
from goldcage_core.ledger.live.stream import Stream
from goldcage_core.ledger.live.switchboard import Host, Switchboard
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.stream_socket import is_closed

log = logging.getLogger(__name__)

TICK = 1.0
"""Seconds. Only keep-alives and the mending of losses wait for a tick; traffic never does."""
RETRY = 0.2
"""Seconds between tries to reach Redis."""
SUSPECT_AFTER = 8
"""Ticks of a stream's silence after which Redis is connected to afresh. The other end may have
moved to a new primary, of which the old one has not heard."""
IDLE = 30
"""Ticks without a stream, after which a relay that only dials may end."""
UNWATCHED = 15
"""Ticks that count as one, in checking the link of a worker that holds no session."""
LINGER = 2.0
"""Seconds that closing waits for what was written to closed streams to arrive."""


class Relay:
    """Runs until it is closed, or has long been idle and `may_end` agrees."""

    def __init__(
        self, connection: RedisConnection, host: Host | None, may_end: Callable[[], bool]
    ) -> None:
        self.board = Switchboard(self._soon)
        self.board.host = host
        self.subscribed = threading.Event()
        self._connection, self._may_end = connection, may_end
        self._channels = [packets.relay_channel(self.board.name)]
        if host:
            self._channels.append(packets.worker_channel(host.worker_id))
        self._pubsub: PubSub | None = None
        self._calls: deque[Callable[[], None]] = deque()
        self._bell, self._rung = socket.socketpair()
        self._bell.setblocking(False)
        self.board.selector.register(self._rung, selectors.EVENT_READ)
        self._next_tick, self._next_try = time.monotonic() + TICK, 0.0
        self._ends: float | None = None
        self._idle = self._ticks = 0
        self.thread = threading.Thread(target=self._run, name="relay", daemon=True)
        self.thread.start()

    def close(self) -> None:
        self._soon(self._begin_closing)
        # With nothing to flush, a thread that waits for a silent Redis is left to end by itself.
        self.thread.join(LINGER + RETRY if self.board.streams else RETRY)

    def _soon(self, call: Callable[[], None]) -> None:
        self._calls.append(call)
        with suppress(OSError):
            self._bell.send(b"!")

    def _run(self) -> None:
        board = self.board
        try:
            while self._ends is None or (board.streams and time.monotonic() < self._ends):
                try:
                    self._turn()
                except PubSub.FAULTS:
                    self._disconnect()
                except Exception:  # A worker must go on listening.
                    log.exception("the relay of streams failed")
                    self._cut("the relay failed; its log says why", lambda _: True)
                    self._disconnect()
        finally:
            self._cut("the connection to the fleet was closed", lambda _: True)
            with suppress(*PubSub.FAULTS):
                self._publish()
            self._disconnect()
            for each in (board.selector, self._bell, self._rung):
                each.close()

    def _turn(self) -> None:
        now = time.monotonic()
        if now >= self._next_tick:
            self._tick(now)
        if not self._pubsub and now >= self._next_try:
            self._next_try = now + RETRY
            self._pubsub = PubSub(self._connection, self._channels)
            self.board.selector.register(self._pubsub.socket, selectors.EVENT_READ, self._pubsub)
        self._publish()
        due = self._next_tick if self._pubsub else min(self._next_tick, self._next_try)
        for found, events in self.board.selector.select(due - now):
            if isinstance(stream := found.data, Stream):
                self._serve(stream, events)
            elif found.data:
                self._receive(found.data)
            else:
                self._rung.recv(4096)
                while self._calls:
                    self._calls.popleft()()
        self._publish()

    def _serve(self, stream: Stream, events: int) -> None:
        if stream.name in self.board.streams:  # An earlier event may have ended it.
            if events & selectors.EVENT_WRITE:
                stream.write()
            if events & selectors.EVENT_READ:
                stream.read()
            self.board.settle(stream)

    def _receive(self, pubsub: PubSub) -> None:
        for message in pubsub.messages():
            self.board.receive(message)
        if pubsub.subscribed and not self.subscribed.is_set():
            self.subscribed.set()
            for stream in list(self.board.streams.values()):
                stream.flow.report(again=True)
                self.board.settle(stream)

    def _publish(self) -> None:
        messages, self.board.outbox = self.board.outbox, []
        if messages and self._pubsub:
            self._pubsub.publish(messages)

    def _tick(self, now: float) -> None:
        board, self._next_tick = self.board, now + TICK
        board.tick()
        self._idle = 0 if board.streams or board.dials or board.host else self._idle + 1
        if self._idle >= IDLE and self._may_end():
            self._ends = now
        self._ticks += 1
        needed = board.streams or board.dials or not board.host or board.host.has_sessions()
        flows = (stream.flow for stream in board.streams.values() if not stream.peer_gone)
        if any(flow.silence == SUSPECT_AFTER for flow in flows):
            self._disconnect()
        elif self._pubsub and (needed or self._ticks % UNWATCHED == 0):
            self._pubsub.tick()

    def _disconnect(self) -> None:
        self.subscribed.clear()
        if pubsub := self._pubsub:
            self._pubsub = None
            with suppress(KeyError, ValueError):
                self.board.selector.unregister(pubsub.socket)
            pubsub.close()

    def _begin_closing(self) -> None:
        self._ends, self.board.host = time.monotonic() + LINGER, None
        self._cut("the connection to the fleet was closed", lambda each: not is_closed(each.local))

    def _cut(self, why: str, chosen: Callable[[Stream], bool]) -> None:
        for stream in list(filter(chosen, self.board.streams.values())):
            stream.cut(why)
            self.board.settle(stream)
