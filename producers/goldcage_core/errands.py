"""Calls that may block for good, made on other threads so that their callers can walk away.

Nothing interrupts a read of a hung mount or a name server that stalls. The threads are daemons,
unlike those of `concurrent.futures`, so one that is stuck does not keep the process from exiting.
"""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

MOST_STUCK = 128
"""Abandoned calls to one place that may be blocked at a time. No more are then made."""
MOST_STUCK_ALIKE = 8
"""And those about one subject, so that a single bad file cannot use up its place's share."""
IDLE = 5.0
"""Seconds that a thread waits for another errand."""


class Crowded(Exception):
    """Too many abandoned calls are still blocked for another to be made."""


class _Abandoned(BaseException):
    """Ends an errand that nobody waits for."""


class _Crew:
    """The threads of this process, and what they are stuck on."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[queue.SimpleQueue[Errand[Any]]] = []
        self.stuck: Counter[str | tuple[str, str]] = Counter()

    def give(self, errand: "Errand[Any]") -> None:
        with self.lock:
            if self.idle:
                return self.idle.pop().put(errand)
        inbox: queue.SimpleQueue[Errand[Any]] = queue.SimpleQueue()
        inbox.put(errand)
        try:
            threading.Thread(target=self._serve, args=[inbox], name="errand", daemon=True).start()
        except RuntimeError:  # The interpreter is shutting down, or has no threads left.
            errand.run()
            errand.end()

    def _serve(self, inbox: "queue.SimpleQueue[Errand[Any]]") -> None:
        while True:
            try:
                errand = inbox.get(timeout=IDLE)
            except queue.Empty:
                with self.lock:
                    if inbox in self.idle:
                        return self.idle.remove(inbox)
                continue
            errand.run()
            with self.lock:  # First, so that the caller's next errand finds this thread.
                self.idle.append(inbox)
            errand.end()
            del errand


_crew = _Crew()
_here = threading.local()


def _after_fork() -> None:
    global _crew
    _crew = _Crew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Errand(Generic[T]):
    """One call about a `subject` at a `place`, which starts at once. May raise `Crowded`."""

    _value: T

    def __init__(self, work: Callable[[], T], place: str, subject: str) -> None:
        self._work = work
        self._counts = Counter[str | tuple[str, str]]([place, (place, subject)])
        self._error: BaseException | None = None
        self._ended = threading.Event()
        self.abandoned = False
        self.moved = time.monotonic()
        """When it last made progress."""
        if _crew.stuck[place] >= MOST_STUCK or _crew.stuck[place, subject] >= MOST_STUCK_ALIKE:
            raise Crowded
        _crew.give(self)

    def wait(self, seconds: float) -> bool:
        """Says whether it has ended."""
        return self._ended.wait(seconds)

    @property
    def failed(self) -> bool:
        return self._error is not None

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value

    def abandon(self) -> None:
        """Leaves it to end by itself, at its next `progress` if it reports any."""
        with _crew.lock:
            if not (self._ended.is_set() or self.abandoned):
                self.abandoned = True
                _crew.stuck += self._counts

    def run(self) -> None:
        _here.errand = self
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        finally:
            _here.errand = None

    def end(self) -> None:
        with _crew.lock:
            if self.abandoned:
                _crew.stuck -= self._counts
            self._ended.set()


def progress() -> None:
    """Says, from within an errand, that it is moving. Ends one that was abandoned."""
    if errand := getattr(_here, "errand", None):
        if errand.abandoned:
            raise _Abandoned
        errand.moved = time.monotonic()
