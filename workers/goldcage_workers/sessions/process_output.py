"""A running process's output, as the worker keeps it for the clients that follow it."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

from goldcage_core.contract.attach import MAX_DATA, Output, Since
from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import Stream

HEAD = RECENT = MIB // 2
"""Bytes that are kept of the start and of the end, for followers that come later."""
RECENT_LOSSLESS = 2 * MIB
"""In place of `RECENT`, to cover what was on its way when a lossless follower's stream broke."""
LAG = MIB // 4
"""Bytes that a follower may be behind before the program waits for it."""
STALL = 5.0
"""Seconds after which it no longer waits for one that takes nothing."""
GRACE = 3.0
"""Seconds for which nothing is dropped while a follower is likely to be on its way."""
UNFOLLOWED_RATE = 16 * MIB
"""Bytes a second that a session's processes may write together while nobody reads them."""

_SMALL = 4096
_OVERHEAD = 256
"""What Python spends on a piece besides its data, so that tiny pieces are bounded too."""


class Pace:
    """Holds a session's unread output to `UNFOLLOWED_RATE`, after a second's worth at once."""

    def __init__(self) -> None:
        self._lock, self._paid_until = threading.Lock(), 0.0

    def due(self, size: int) -> float:
        """Says when a write of this size may return. A tiny one costs as much as a small one."""
        with self._lock:
            since = max(self._paid_until, monotonic() - 1)
            self._paid_until = since + max(size, _SMALL) / UNFOLLOWED_RATE
            return self._paid_until


class _Pieces(deque[Output]):
    """Output in the order that it was written, with its cost in memory."""

    cost = 0

    def add(self, piece: Output) -> None:
        self.cost += len(piece.data)
        last = self[-1] if self else None
        follows = last and (last.stream, _end(last)) == (piece.stream, piece.offset)
        if last and follows and len(last.data) + len(piece.data) <= _SMALL:
            self[-1] = Output(last.stream, last.offset, last.data + piece.data)
        else:
            self.cost += _OVERHEAD
            self.append(piece)

    def take(self) -> Output:
        piece = self.popleft()
        self.cost -= len(piece.data) + _OVERHEAD
        return piece


class Follower:
    """One client's place in the output. `wake` is called when there is more for it."""

    def __init__(self, wake: Callable[[], None], lossless: bool) -> None:
        self.wake, self.lossless = wake, lossless
        self.unsent = _Pieces()
        self.skipped_to: dict[Stream, int] = {}
        self.progressed = monotonic()

    def awaited_until(self) -> float:
        if self.unsent.cost <= LAG:
            return 0
        return math.inf if self.lossless else self.progressed + STALL


class ProcessOutput:
    """Keeps the head and the recent part of the output, and what each follower has yet to get."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self._head, self._recent, self._most_recent = _Pieces(), _Pieces(), RECENT
        self._counts: dict[Stream, int] = {"stdout": 0, "stderr": 0}
        self._followers: set[Follower] = set()
        self._expected_until, self._latest = 0.0, math.inf
        self._changed = threading.Condition()

    def begin(self, timeout: float) -> None:
        """Hears that the program starts. No follower holds it back past its timeout."""
        with self._changed:
            self._expected_until = 0 if self._followers else monotonic() + GRACE
            self._latest = min(self._latest, monotonic() + timeout)

    def release(self) -> None:
        """Holds the program back no more, as it is being stopped."""
        with self._changed:
            self._latest = 0
            self._changed.notify_all()

    def write(self, stream: Stream, data: bytes) -> None:
        """Takes output, and returns when the program may write more."""
        with self._changed:
            for at in range(0, len(data), MAX_DATA):
                self._add(Output(stream, self._counts[stream], data[at : at + MAX_DATA]))
            self._wait(self._held_until)
            if not any(each.unsent.cost <= LAG for each in self._followers):
                due = self._pace.due(len(data))
                self._wait(lambda: due)
            self._drop()

    def follow(self, follower: Follower, since: Since) -> tuple[int, int]:
        """Has it get the output from `since`, and says how much of each stream there is so far."""
        with self._changed:
            counts = self._counts["stdout"], self._counts["stderr"]
            if since is None:
                return counts
            for piece in self._kept(counts if since == "now" else since):
                follower.unsent.add(piece)
            self._followers.add(follower)
            self._most_recent = RECENT_LOSSLESS if follower.lossless else self._most_recent
            self._expected_until = 0
            self._changed.notify_all()
            return counts

    def take(self, follower: Follower) -> list[Output]:
        """Gives the follower's next pieces, if there are any. An empty one marks a gap's end."""
        with self._changed:
            pieces = [Output(stream, at, b"") for stream, at in follower.skipped_to.items()]
            follower.skipped_to.clear()
            left = follower.unsent.cost - MAX_DATA
            while follower.unsent and follower.unsent.cost > left:
                pieces.append(follower.unsent.take())
            follower.progressed = monotonic()
            self._changed.notify_all()
            return pieces

    def leave(self, follower: Follower) -> None:
        with self._changed:
            if follower.lossless and follower in self._followers:  # Its stream may have broken.
                self._expected_until = monotonic() + GRACE
            self._followers.discard(follower)
            self._changed.notify_all()

    def _add(self, piece: Output) -> None:
        self._counts[piece.stream] = _end(piece)
        (self._head if self._head.cost < HEAD else self._recent).add(piece)
        for follower in self._followers:
            if not follower.unsent:
                follower.progressed = monotonic()
            follower.unsent.add(piece)
            follower.wake()

    def _held_until(self) -> float:
        expected = self._expected_until if self._recent.cost > self._most_recent else 0
        return max([expected, *(each.awaited_until() for each in self._followers)])

    def _wait(self, until: Callable[[], float]) -> None:
        while (left := min(until(), self._latest) - monotonic()) > 0:
            self._changed.wait(min(left, threading.TIMEOUT_MAX))

    def _drop(self) -> None:
        while self._recent.cost > self._most_recent:
            self._recent.take()
        for follower in self._followers:
            while follower.unsent.cost > HEAD + self._most_recent + LAG:
                piece = follower.unsent.take()
                follower.skipped_to[piece.stream] = _end(piece)

    def _kept(self, since: tuple[int, int]) -> Iterator[Output]:
        reached: dict[Stream, int] = {"stdout": since[0], "stderr": since[1]}
        for piece in (*self._head, *self._recent):
            if _end(piece) > (at := max(reached[piece.stream], piece.offset)):
                yield Output(piece.stream, at, piece.data[at - piece.offset :])
                reached[piece.stream] = _end(piece)
        for stream, count in self._counts.items():
            if reached[stream] < count:
                yield Output(stream, count, b"")


def _end(piece: Output) -> int:
    return piece.offset + len(piece.data)
