"""A process's streams: opens them, gives each its packets, and gathers what they send."""

import logging
import secrets
import selectors
import socket
import struct
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from goldcage_core.contract.live import MAX_STREAMS, Attach, Target
from goldcage_core.errors import GoldcageError, QuotaExceeded, StreamBroken
from goldcage_core.ledger.live import packets
from goldcage_core.ledger.live.packets import Kind, Packet, Request
from goldcage_core.ledger.live.stream import DEAD_AFTER, RESET, RESUME_AFTER, Stream
from goldcage_core.ledger.live.windows import Windows
from goldcage_core.stream_socket import StreamSocket, stream_pair

log = logging.getLogger(__name__)

REMEMBERED = 1024
"""Ended streams whose last word is kept, in case it was lost."""

Accept = Callable[[str, Target, str], socket.socket]
Attend = Callable[[str, Target, bool], str | None]


class Host(NamedTuple):
    """The worker for which streams are accepted."""

    worker_id: str
    accept: Accept
    attend: Attend
    has_sessions: Callable[[], object]


class Dial(NamedTuple):
    """A stream that was asked for."""

    request: Request
    answer: Future[StreamSocket]


class Switchboard:
    """All but `dials` belongs to the relay's thread, on which `soon` has a call made."""

    def __init__(self, soon: Callable[[Callable[[], None]], None]) -> None:
        self.name = secrets.token_bytes(packets.NAME_BYTES)
        self.host: Host | None = None
        self.dials: dict[bytes, Dial] = {}
        """Whoever takes one out decides what becomes of it."""
        self.streams: dict[bytes, Stream] = {}
        self.outbox: list[tuple[str, bytes]] = []
        self.selector = selectors.DefaultSelector()
        self._soon = soon
        self._sessions: dict[bytes, str] = {}
        """The session of each stream that the host has, or is opening."""
        self._counts: Counter[str] = Counter()
        self._endings: dict[bytes, GoldcageError | None] = {}
        self._windows = Windows()

    def receive(self, message: bytes) -> None:
        with suppress(struct.error, ValueError):  # It is no packet, so it is as good as lost.
            packet = Packet.read(message)
            if stream := self.streams.get(packet.stream):
                self._pass_on(stream, packet)
            elif dial := self.dials.pop(packet.stream, None):
                self._answer(dial, packet)
            elif packet.kind == Kind.GONE or packet.stream in self._sessions:
                return
            elif packet.kind == Kind.OPEN and self.host and packet.stream not in self._endings:
                self._open(self.host, packet)
            else:
                self._say_gone(packet.sender, packet.stream, self._endings.get(packet.stream))

    def tick(self) -> None:
        self._windows.tick()
        for stream in list(self.streams.values()):
            if stream.flow.arrived:
                self._windows.note_busy(stream)
            stream.flow.window = self._windows.of(stream)
            stream.tick()
            self.settle(stream)

    def settle(self, stream: Stream) -> None:
        """Follows up whatever was done to a stream."""
        channel, segments = packets.relay_channel(stream.peer), stream.flow.outbox
        if not stream.peer_gone:
            for segment in segments:
                self.outbox.append(
                    (channel, packets.segment_packet(self.name, stream.name, segment))
                )
        segments.clear()
        over = stream.over
        self._watch(stream, 0 if over else stream.events)
        if over:
            del self.streams[stream.name]
            stream.close()
            self._end(
                stream.peer, stream.name, StreamBroken(why) if (why := stream.broken) else None
            )

    def _pass_on(self, stream: Stream, packet: Packet) -> None:
        if stream.peer_gone:
            return
        if packet.kind == Kind.SEGMENT:
            segment = packet.segment()
            if segment.data:
                self._windows.note_busy(stream)
                stream.flow.window = self._windows.of(stream)
            stream.flow.receive(segment)
            stream.write()
        elif packet.kind == Kind.GONE:
            stream.lose_peer(str(packet.error() or ""))
        else:  # It is asked for again, so the answer was lost.
            stream.flow.report()
        self.settle(stream)

    def _answer(self, dial: Dial, packet: Packet) -> None:
        try:
            if packet.kind != Kind.SEGMENT:
                raise packet.error() or StreamBroken(RESET)
            users, served = stream_pair()
        except Exception as error:
            dial.answer.set_exception(error)
            return
        ticks = RESUME_AFTER if isinstance(dial.request.target, Attach) else DEAD_AFTER
        stream = Stream(packet.stream, packet.sender, dial.request.tenant, served, dead_after=ticks)
        self.streams[stream.name] = stream
        dial.answer.set_result(users)
        self._pass_on(stream, packet)

    def _open(self, host: Host, packet: Packet) -> None:
        try:
            request = packet.request()
            if self._counts[request.session_id] >= MAX_STREAMS:
                raise QuotaExceeded(f"a session may have {MAX_STREAMS} streams open; close some")
            # A thread for each, so that a sandbox that is slow to answer holds up no other.
            accept = partial(self._accept, host, packet, request)
            threading.Thread(target=accept, name="accept", daemon=True).start()
        except GoldcageError as error:
            self._end(packet.sender, packet.stream, error)
        except RuntimeError:
            self._end(packet.sender, packet.stream, StreamBroken("the worker has no thread left"))
        else:
            self._sessions[packet.stream] = request.session_id
            self._counts[request.session_id] += 1

    def _accept(self, host: Host, packet: Packet, request: Request) -> None:
        attend = partial(host.attend, request.session_id, request.target)
        try:
            local = host.accept(request.session_id, request.target, request.via)
            stream = Stream(packet.stream, packet.sender, request.tenant, local, attend)
        except GoldcageError as error:
            self._soon(partial(self._end, packet.sender, packet.stream, error))
        except Exception:
            log.exception("a stream could not be opened", extra={"session": request.session_id})
            failure = StreamBroken("the worker could not open the stream; its log says why")
            self._soon(partial(self._end, packet.sender, packet.stream, failure))
        else:
            self._soon(partial(self._begin, stream))

    def _begin(self, stream: Stream) -> None:
        self.streams[stream.name] = stream
        stream.flow.report()
        self.settle(stream)

    def _end(self, peer: bytes, name: bytes, error: GoldcageError | None) -> None:
        if session_id := self._sessions.pop(name, None):
            self._counts -= Counter([session_id])
        self._endings[name] = error and error.with_traceback(None)
        if len(self._endings) > REMEMBERED:
            del self._endings[next(iter(self._endings))]
        self._say_gone(peer, name, error)

    def _say_gone(self, peer: bytes, name: bytes, error: GoldcageError | None) -> None:
        packet = packets.gone_packet(self.name, name, error)
        self.outbox.append((packets.relay_channel(peer), packet))

    def _watch(self, stream: Stream, events: int) -> None:
        if events == stream.watched:
            return
        if not stream.watched:
            self.selector.register(stream.local, events, stream)
        elif events:
            self.selector.modify(stream.local, events, stream)
        else:
            self.selector.unregister(stream.local)
        stream.watched = events
