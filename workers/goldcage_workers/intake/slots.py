"""A worker's slots, which bound the jobs that it runs at once."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from goldcage_core import patience

GATHER = 0.003
"""Seconds that a free slot waits for others under a backlog, so that they share a fetch."""
BRISK, ALL_WITHIN = 0.003, 0.02
"""Seconds between endings below which a fetch waits for every slot, and for how long at most."""


class Slots:
    """Counts the messages that this process holds, across all of its queues."""

    def __init__(self, size: int, admitting: Callable[[], bool]) -> None:
        self.size = size
        self.held = 0
        self.add_thread: Callable[[], object] = lambda: None
        """Starts one more thread that runs messages."""
        self._lent = self._most_lent = self._returning = self._few = 0
        self._admitting = admitting
        self._rest_until = self._released = self._in_vain_until = 0.0
        self._pace = BRISK
        """The usual seconds between releases, of late."""
        lock = threading.RLock()
        # Two conditions, so that whoever waits for most is not woken for each.
        self._changed, self._most_free = threading.Condition(lock), threading.Condition(lock)

    def wait_for_free(self, seconds: float) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(self._free, seconds))

    def wait_for_most(self, seconds: float) -> None:
        """Waits briefly for most slots to be free.

        It does not wait if they have been coming free too seldom for that to be likely. Jobs that
        end faster than `BRISK` are bound by this process's CPU, not by its slots, and cost it least
        in whole groups. So it then waits for them all, unless that has just been in vain.
        """
        with self._changed:
            brisk = self._pace < BRISK and self.held * self._pace < ALL_WITHIN
            if brisk and time.monotonic() >= self._in_vain_until:
                self._few = 0
                if self.held and not self._most_free.wait(ALL_WITHIN):
                    self._in_vain_until = time.monotonic() + 10 * ALL_WITHIN
            elif self.held > self.size // 4 and self._pace < 2 * seconds:
                self._few = self.size // 4
                self._most_free.wait(seconds)

    def take(self) -> int:
        """Takes every free slot."""
        with self._changed:
            count = self._free()
            self.held += count
            return count

    def release(self, count: int = 1) -> None:
        with self._changed:
            now = time.monotonic()
            self._pace += (min(now - self._released, 4 * GATHER) - self._pace) / 8
            self._released = now
            self.held -= count
            self._changed.notify_all()
            if self.held <= self._few:
                self._most_free.notify_all()

    @contextmanager
    def lent(self, *, needed_again: bool = True) -> Iterator[None]:
        """Frees the caller's slot while it only waits.

        If it is `needed_again`, the caller then waits for a free one, ahead of any new message.
        Otherwise, and after an error, it counts again at once, even if none is free.
        """
        with self._changed:
            self._lent += 1
            if self._lent > self._most_lent:  # The caller keeps its own thread.
                self._most_lent = self._lent
                self.add_thread()
            self.release()
        with ExitStack() as locked:
            try:
                yield
                locked.enter_context(self._changed)
                if needed_again:
                    self._wait_for_turn()
            finally:
                with self._changed:
                    self._lent -= 1
                    self.held += 1

    def rest(self, seconds: float) -> None:
        """Offers no slot for a while, as after a job was turned away. Zero ends the rest."""
        if not (seconds or self._rest_until):
            return
        with self._changed:
            self._rest_until = time.monotonic() + seconds if seconds else 0
            self._changed.notify_all()

    def wait_until_empty(self, seconds: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self.held, seconds)

    def _wait_for_turn(self) -> None:
        self._returning += 1
        try:
            while self.held >= self.size:
                self._changed.wait(patience.TICK)
                patience.check()
        finally:
            self._returning -= 1

    def _free(self) -> int:
        if time.monotonic() < self._rest_until or not self._admitting():
            return 0
        return max(0, self.size - self.held - self._returning)
