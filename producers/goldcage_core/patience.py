"""How long a request is waited for, and what ends the wait.

It holds for Redis, a gateway, the store and a secret's source.
"""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeVar

from goldcage_core.errands import Crowded, Errand
from goldcage_core.errors import Unavailable

T = TypeVar("T")
Waiting = Callable[[str, str], AbstractContextManager[object]]

TICK = 0.1
"""Seconds between checks while a request is held up."""
HELD_UP = 1.0
"""Seconds without progress after which a request counts as waiting."""
LEAST_SILENCE = 5.0
"""Seconds that a try may be silent, however little patience there is for an outage."""
FRESH_TRY = 10.0
"""Seconds of silence after which a try is left for a new one. It doubles each time."""


def _untold(what: str, cause: str) -> AbstractContextManager[object]:
    return nullcontext()


class _Terms:
    """How requests wait within a block. It is no generator, as each job enters several."""

    __slots__ = ("_fresh", "_token", "checks", "seconds", "waiting")

    def __init__(
        self,
        seconds: float | None = None,
        checks: tuple[Callable[[], object], ...] = (),
        waiting: Waiting = _untold,
        fresh: bool = False,
    ) -> None:
        self.seconds, self.checks, self.waiting, self._fresh = seconds, checks, waiting, fresh

    def __enter__(self) -> None:
        outer = _NO_TERMS if self._fresh else _terms.get()
        if self.seconds is None:
            self.seconds = outer.seconds
        if self.waiting is _untold:
            self.waiting = outer.waiting
        self.checks = outer.checks + self.checks
        self._token = _terms.set(self)

    def __exit__(self, *_: object) -> None:
        _terms.reset(self._token)


_NO_TERMS = _Terms()
_terms = ContextVar("patience", default=_NO_TERMS)


def patience(
    seconds: float | None,
    check: Callable[[], object] | None = None,
    waiting: Waiting | None = None,
    *,
    fresh: bool = False,
) -> AbstractContextManager[None]:
    """Sets how requests wait.

    Within it, a request raises `Unavailable` after `seconds` without progress. While one is held
    up, `check` is called every `TICK`. After `HELD_UP`, `waiting(what, cause)` is entered until
    the request ends. Both run on the caller's thread, and what they raise ends the wait.

    Within another, the outer checks hold too, and what is None stays as it was, unless `fresh`.
    """
    return _Terms(seconds, (check,) if check else (), waiting or _untold, fresh)


def check() -> None:
    """Raises if the caller is no longer wanted to wait. Any wait of its own should call this."""
    for each in _terms.get().checks:
        each()


def allowed(default: float) -> float:
    """Gives the seconds of the surrounding `patience`, or `default` if it sets none."""
    seconds = _terms.get().seconds
    return default if seconds is None else seconds


def in_force() -> bool:
    """Whether a `patience` surrounds this, so that a wait must be made in short turns."""
    return _terms.get() is not _NO_TERMS


def pause(seconds: float) -> None:
    """Sleeps, unless `check` raises."""
    end = time.monotonic() + seconds
    check()
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, TICK))
        check()


@dataclass(frozen=True)
class Source:
    """A place whose requests may fail for a while, or block."""

    what: Literal["the store", "a secret's source", "room"]
    address: str
    seconds: float
    """The patience with it outside any `patience`."""
    silent: Callable[[], Unavailable]
    """Makes the error for a request that has no answer."""

    def request(self, work: Callable[[], T], subject: str, *, slow: float = 0) -> T:
        """Does `work` on another thread, and again while it raises `Unavailable` or blocks.

        A try that was left may wake beside a later one, so the two must share nothing that
        changes. Long work calls `errands.progress`, or says how many seconds `slow` it may be.
        """
        with Wait(self) as wait:
            silence = FRESH_TRY + slow
            while True:
                try:
                    errand = Errand(work, self.address, subject)
                except Crowded:
                    wait.failed(self.silent())
                    continue
                try:
                    ended = _attend(errand, wait, silence, LEAST_SILENCE + slow)
                finally:
                    errand.abandon()
                if not ended:
                    silence *= 2
                    wait.failed(self.silent(), since=errand.moved)
                    continue
                try:
                    return errand.result()
                except Unavailable as error:
                    wait.failed(error, since=errand.moved)

    def tidy(self, work: Callable[[], object], subject: str) -> None:
        """Tries once to clear up after a failure, and is not held up by that."""
        with suppress(Crowded):
            errand = Errand(work, self.address, subject)
            try:
                errand.wait(HELD_UP)
            finally:
                errand.abandon()


class Wait(ExitStack):
    """The course of one request through an outage."""

    def __init__(self, source: Source) -> None:
        super().__init__()
        self._source, self._terms = source, _terms.get()
        self.seconds = allowed(source.seconds)
        self.failing_since: float | None = None
        self._cause: Unavailable | None = None
        self._longest_pause = 0.05
        self._told = False

    def held_up(self, since: float) -> None:
        """Checks, and tells of the wait if there has been no progress for long enough."""
        check()
        if not self._told and time.monotonic() - since >= HELD_UP:
            self._told = True
            cause = str(self._cause or self._source.silent())
            self.enter_context(self._terms.waiting(self._source.what, cause))

    def quiet(self, error: Unavailable, since: float) -> None:
        """Waits a moment for another's work, which last moved at `since`, or raises `error`."""
        self._cause = error
        if time.monotonic() - since >= max(self.seconds, LEAST_SILENCE):
            raise error
        self.held_up(since)
        time.sleep(TICK)

    def failed(self, error: Unavailable, since: float | None = None) -> None:
        """Pauses before the next try, or raises `error` if patience has run out."""
        now, self._cause = time.monotonic(), error
        since = self.failing_since = self.failing_since or since or now
        if now - since >= self.seconds:
            raise error
        end = min(now + random.uniform(0, self._longest_pause), since + self.seconds)
        self._longest_pause = min(2 * self._longest_pause, 2)
        self.held_up(since)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, TICK))
            self.held_up(since)


def _attend(errand: Errand[T], wait: Wait, silence: float, least: float) -> bool:
    """Waits while a try moves or may yet, and says whether it ended."""
    looked = errand.moved
    while not errand.wait(TICK):
        now = time.monotonic()
        if (late := now - looked - 2 * TICK) > 0:  # It is this process that stood still.
            errand.moved = min(now, errand.moved + late)
        wait.held_up(wait.failing_since or errand.moved)
        looked, quiet = now, now - errand.moved
        spent = now - (wait.failing_since or errand.moved) >= wait.seconds
        if quiet >= silence or (spent and quiet >= least):
            return False
    return True
