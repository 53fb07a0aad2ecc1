"""Live streams: bytes between any producer and a session's worker, by Redis's pub/sub.

Nothing of them is ever a key, so none of it reaches Redis's disk. Workers accept no connection,
and any gateway can serve any stream.
"""

import os
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from goldcage_core import patience
from goldcage_core.contract.live import Target
from goldcage_core.errors import GoldcageError, SessionPaused, StreamBroken
from goldcage_core.ledger.jobs.admin import Admin
from goldcage_core.ledger.live import packets
from goldcage_core.ledger.live.packets import Request
from goldcage_core.ledger.live.relay import Relay
from goldcage_core.ledger.live.switchboard import Accept, Attend, Dial, Host
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.sessions.records import SessionRecord, Sessions
from goldcage_core.stream_socket import StreamSocket

ASK_EVERY = 0.5
"""Seconds after which a request for a stream is repeated."""
ANSWER_WITHIN = 15.0
RESUME_WITHIN = 120.0


class _LetGo(Exception):
    """The worker that was asked no longer holds the session."""


@dataclass
class _Place:
    """Where one process keeps its relay. A forked child has neither the thread nor the lock."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    relay: Relay | None = None


class Live:
    """Opens streams, and accepts them for a worker. Nothing connects until it is used."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._places: dict[int, _Place] = {}

    def dial(
        self,
        session: SessionRecord,
        target: Target,
        via: str,
        *,
        wake: bool = True,
        within: float = RESUME_WITHIN,
    ) -> StreamSocket:
        """Opens a stream, or raises what the worker's `accept` raised.

        `session` may have been read long ago. `via` says who asks, for the audit log. A paused
        session is resumed, and waited for up to `within` seconds. Unless `wake`, or past that time,
        this raises `SessionPaused`.
        """
        sessions, end = Sessions(self._connection), time.monotonic() + within
        if not session.opened:
            session = sessions.get(session.id)
        while True:
            session = self._held(session, wake, end)
            try:
                return self._dial(session, target, via)
            except _LetGo:
                session = sessions.get(session.id)
            except SessionPaused:  # Its holder is taking it up, or letting it go.
                if not wake or time.monotonic() >= end:
                    raise
                patience.pause(0.05)
                session = sessions.get(session.id)

    def _held(self, session: SessionRecord, wake: bool, end: float) -> SessionRecord:
        """Waits until a worker holds the session."""
        sessions, pause = Sessions(self._connection), 0.01
        if session.paused:
            session = sessions.resume(session.id) if wake else sessions.get(session.id)
        while session.paused:
            if not wake or time.monotonic() >= end:
                why = session.postponed or "no worker has taken it yet"
                state = f"is waiting to resume: {why}" if session.resuming else "is paused"
                raise SessionPaused(f"session {session.id} {state}; try again later")
            patience.pause(pause := min(1.3 * pause, ASK_EVERY))
            session = sessions.resume(session.id)
        if not session.live:
            raise session.ending()
        if not (session.opened and session.worker):
            raise GoldcageError(f"session {session.id} is still opening; wait until it is open")
        return session

    def _dial(self, session: SessionRecord, target: Target, via: str) -> StreamSocket:
        name, place = secrets.token_bytes(packets.NAME_BYTES), self._place()
        request = Request(session.id, target, via, session.tenant)
        answer: Future[StreamSocket] = Future()
        with place.lock:
            relay = place.relay = place.relay or self._relay(place, None)
            relay.board.dials[name] = Dial(request, answer)
        try:
            relay.subscribed.wait(ASK_EVERY)
            self._ask(session, packets.open_packet(relay.board.name, name, request), answer)
        except BaseException:
            if not relay.board.dials.pop(name, None):
                answer.add_done_callback(_discard)
            raise
        return answer.result()

    def listen(
        self,
        worker_id: str,
        accept: Accept,
        attend: Attend = lambda *_: None,
        has_sessions: Callable[[], object] = lambda: True,
    ) -> None:
        """Accepts the streams of a worker's sessions, until `close`. Call it before any `dial`.

        `accept(session_id, target, via)` gives a stream's socket, and may block. Then
        `attend(session_id, target, moved)` is told each second whether bytes have moved, and
        gives the reason if the stream must break. It must not block.
        """
        place = self._place()
        with place.lock:
            place.relay = self._relay(place, Host(worker_id, accept, attend, has_sessions))

    def close(self) -> None:
        """Breaks the streams that are open. What was written to closed ones gets time to arrive."""
        place = self._place()
        with place.lock:
            relay, place.relay = place.relay, None
        if relay:
            relay.close()

    def _place(self) -> _Place:
        return self._places.setdefault(os.getpid(), _Place())

    def _relay(self, place: _Place, host: Host | None) -> Relay:
        def may_end() -> bool:
            with place.lock:
                if place.relay is relay and not relay.board.dials:
                    place.relay = None
                return place.relay is not relay

        relay = Relay(self._connection, host, may_end)
        return relay

    def _ask(self, session: SessionRecord, packet: bytes, answer: Future[StreamSocket]) -> None:
        channel, waited = self._connection.key(packets.worker_channel(session.worker or "")), 0.0
        while waited < ANSWER_WITHIN:
            self._connection.publish(channel, packet)
            began = time.monotonic()
            if wait([answer], ASK_EVERY).done:
                return
            patience.check()
            self._check_worker(session, first=not waited)
            waited += min(time.monotonic() - began, 2 * ASK_EVERY)  # An outage is not its fault.
        raise StreamBroken(
            f"the worker of session {session.id} has not answered for {ANSWER_WITHIN:g} s; "
            "try again, or open a new session"
        )

    def _check_worker(self, asked: SessionRecord, *, first: bool) -> None:
        """Raises if there is a reason why no answer will come."""
        session = Sessions(self._connection).get(asked.id)
        if not session.live:
            raise session.ending()
        if session.paused or session.holder != asked.holder:
            raise _LetGo
        workers = Admin(self._connection).workers() if first else []
        if any(each.id == session.worker and not each.streams for each in workers):
            raise GoldcageError(
                f"the worker of session {asked.id} is of an earlier release, which has no ports "
                "or live processes; upgrade the workers, and open a new session"
            )


def _discard(answer: Future[StreamSocket]) -> None:
    if not answer.exception():
        answer.result().close()
