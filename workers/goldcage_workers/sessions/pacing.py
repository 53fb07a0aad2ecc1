"""Limits how many sessions are saved at once, without letting slow ones keep the rest waiting."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Pacing:
    """Lets `most` saves run at a time, not counting those that have had their `seconds`.

    A sandbox can stall its own save for minutes, and other tenants' sessions have only the grace.
    """

    def __init__(self, most: int, seconds: float) -> None:
        self._most, self._seconds = most, seconds
        self._changed = threading.Condition()
        self._counted_until: dict[object, float] = {}

    @contextmanager
    def place(self) -> Iterator[None]:
        with self._changed:
            while len(counted := self._counted()) >= self._most:
                self._changed.wait(min(counted) - time.monotonic())
            self._counted_until[own := object()] = time.monotonic() + self._seconds
        try:
            yield
        finally:
            with self._changed:
                del self._counted_until[own]
                self._changed.notify_all()

    def _counted(self) -> list[float]:
        now = time.monotonic()
        return [until for until in self._counted_until.values() if until > now]
