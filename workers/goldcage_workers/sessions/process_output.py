"""Decides when a process waits for the clients that follow it, and when its output is dropped."""

import math
import threading
from collections.abc import Callable
from time import monotonic

from goldcage_core.contract.attach import MAX_DATA, Output, Since
from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import STREAMS, Stream
from goldcage_workers.sessions.kept_output import SMALL, Cursor, KeptOutput
from goldcage_workers.sessions.process_notes import OutputNotes

RECENT = MIB // 2
"""Bytes that are kept of the end, for followers that come later."""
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
EXTRA = 32 * MIB
"""Bytes more that a session's processes may keep together, so as not to wait out their `GRACE`."""


class OutputBudget:
    """What a session's processes share: `UNFOLLOWED_RATE`, after a second's worth, and `EXTRA`."""

    def __init__(self) -> None:
        self._lock, self._paid_until, self._extra = threading.Lock(), 0.0, 0

    @property
    def spent(self) -> bool:
        return self._extra > EXTRA

    def spend(self, extra: int) -> None:
        """Counts more that is kept, or less."""
        with self._lock:
            self._extra += extra

    def due(self, size: int) -> float:
        """Says when a write of this size may return. A tiny one costs as much as a small one."""
        with self._lock:
            since = max(self._paid_until, monotonic() - 1)
            self._paid_until = since + max(size, SMALL) / UNFOLLOWED_RATE
            return self._paid_until


class Follower:
    """One client's place in the output. `wake` is called when there is more for it."""

    def __init__(self, wake: Callable[[], None], lossless: bool) -> None:
        self.wake, self.lossless = wake, lossless
        self.cursor = Cursor({})
        self.progressed = monotonic()


class ProcessOutput:
    """A running process's output, between the thread that runs it and its followers."""

    def __init__(self, budget: OutputBudget) -> None:
        self._budget, self._extra = budget, 0
        self._kept, self._most_recent = KeptOutput(), RECENT
        self._followers: set[Follower] = set()
        self._expected_until, self._latest = 0.0, math.inf
        self._max_output, self._closed = 0, False
        self._interrupted = False
        self._changed = threading.Condition()

    def begin(self, timeout: float, max_output: int) -> None:
        """Hears that the program starts. No follower holds it back past its timeout."""
        with self._changed:
            self._expected_until = 0 if self._followers else monotonic() + GRACE
            self._latest = min(self._latest, monotonic() + timeout)
            self._max_output = max_output

    def release(self) -> None:
        """Holds the program back no more, as it is being stopped."""
        with self._changed:
            self._latest = 0
            self._changed.notify_all()

    def interrupt(self, interrupted: bool) -> None:
        """Has `write` keep all and return at once, as the followers are to go to another worker."""
        with self._changed:
            self._interrupted, self._expected_until = interrupted, monotonic() + GRACE
            self._changed.notify_all()

    def notes(self) -> OutputNotes:
        with self._changed:
            head, gap, recent = self._kept.parts()
            return OutputNotes(head=head, gap=gap, recent=recent, most_recent=self._most_recent)

    def take_up(self, notes: OutputNotes) -> None:
        self._most_recent = notes.most_recent
        for each in notes.head:
            self._kept.add(each.stream, each.data)
        if notes.gap:
            self._kept.skip_to(notes.gap)
        for each in notes.recent:
            self._kept.add(each.stream, each.data)
        self._expected_until = monotonic() + GRACE

    def close(self) -> None:
        """Expects no more followers, and so gives back its part of the budget."""
        with self._changed:
            self._closed, self._interrupted = True, False
            self._trim()

    def trim(self) -> None:
        """Drops what was kept for a follower that has not come, or has stalled."""
        with self._changed:
            self._trim()

    def write(self, stream: Stream, data: bytes) -> None:
        """Takes output, and returns when the program may write more."""
        with self._changed:
            for follower in self._followers:
                if not self._behind(follower):
                    follower.progressed = monotonic()
                follower.wake()
            self._kept.add(stream, data)
            self._wait(self._held_until)
            if not any(self._behind(each) <= LAG for each in self._followers):
                due = self._budget.due(len(data))
                self._wait(lambda: due)
            self._trim(regardless=self._budget.spent and self._latest <= monotonic())

    def follow(self, follower: Follower, since: Since) -> tuple[int, int]:
        """Has it get the output from `since`, and says how much of each stream there is so far."""
        with self._changed:
            counts = self._kept.counts["stdout"], self._kept.counts["stderr"]
            if since is None:
                return counts
            start = counts if since == "now" else since
            follower.cursor = Cursor(dict(zip(STREAMS, start, strict=True)))
            self._kept.read(follower.cursor, 0)
            self._followers.add(follower)
            self._most_recent = RECENT_LOSSLESS if follower.lossless else self._most_recent
            self._expected_until = 0
            self._changed.notify_all()
            return counts

    def take(self, follower: Follower) -> list[Output]:
        """Gives the follower's next pieces, if there are any. An empty one marks a gap's end."""
        with self._changed:
            if follower not in self._followers:
                return []
            pieces = self._kept.read(follower.cursor, MAX_DATA)
            follower.progressed = monotonic()
            if self._behind(follower) <= LAG:
                self._changed.notify_all()
            return pieces

    def leave(self, follower: Follower) -> None:
        with self._changed:
            if follower.lossless and follower in self._followers:  # Its stream may have broken.
                self._expected_until = monotonic() + GRACE
            self._followers.discard(follower)
            self._trim()
            self._changed.notify_all()

    def _behind(self, follower: Follower) -> int:
        return self._kept.cost - follower.cursor.cost

    def _awaited_until(self, follower: Follower) -> float:
        if self._behind(follower) <= LAG:
            return 0
        return math.inf if follower.lossless else follower.progressed + STALL

    def _held_until(self) -> float:
        """A program whose result will hold all of its output may end before its follower comes."""
        may_run_on = self._kept.cost <= self._max_output and not self._budget.spent
        has_room = may_run_on or self._kept.recent <= self._most_recent
        expected = 0 if has_room else self._expected_until
        return max([expected, *map(self._awaited_until, self._followers)])

    def _wait(self, until: Callable[[], float]) -> None:
        while (left := min(until(), self._latest) - monotonic()) > 0 and not self._interrupted:
            self._changed.wait(min(left, threading.TIMEOUT_MAX))

    def _trim(self, *, regardless: bool = False) -> None:
        if self._interrupted:
            return
        needed = math.inf if regardless else self._first_needed()
        while self._kept.recent > self._most_recent and self._kept.oldest < needed:
            self._kept.drop_oldest()
        extra = max(0, self._kept.recent - self._most_recent)
        self._budget.spend(extra - self._extra)
        self._extra = extra

    def _first_needed(self) -> float:
        """Gives the number of the first piece that somebody is waited for to read."""
        if (now := monotonic()) < self._expected_until and not self._closed:
            return 0
        awaited = (each for each in self._followers if now < self._awaited_until(each))
        return min((each.cursor.piece for each in awaited), default=math.inf)
