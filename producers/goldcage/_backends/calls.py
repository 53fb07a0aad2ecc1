"""Calls, and what one may ask of whoever drives it.

A call is a generator that does short, blocking work. It never waits: it yields
`Sleep`, and the driver waits, on a thread's event or on asyncio's.
"""

import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from goldcage_core.errors import InvalidAction
from goldcage_core.explain import quote

T = TypeVar("T")

LOOK_AGAIN = 30.0
"""Seconds after which a waiter looks unasked, in case its pool has gone or Redis lost its job."""
OUTAGE_PAUSE = 0.5


@dataclass(frozen=True)
class Sleep:
    """Asks the driver to resume the call when its inbox is woken, or after this long."""

    seconds: float
    gather: float = 0
    """Seconds to sleep on after it is woken."""


@dataclass(frozen=True)
class Pull:
    """Asks the driver for the caller's next action, or `END`, or what its iterable raised.

    A driver that can stop waiting sends `NOT_YET` when the inbox is woken, or after `seconds`.
    """

    seconds: Callable[[], float]


END = object()
NOT_YET = object()

Call = Generator[T | Sleep | Pull, Any, None]
"""Anything else that is yielded is for the caller."""

Waits = Generator[Sleep, Any, T]
"""A part of a call that only sleeps, and returns what it waited for to its `yield from`."""


class Deadline:
    """The end of a caller's `wait`, which is in seconds. With None it never comes."""

    def __init__(self, wait: float | None) -> None:
        if wait is not None and not (isinstance(wait, int | float) and wait >= 0):
            raise InvalidAction(
                f"must be 0 or more seconds, or None; not {quote(wait)}", field="wait"
            )
        self.wait = wait
        self.restart()

    def restart(self) -> None:
        """Allows the whole of `wait` again."""
        self._at = math.inf if self.wait is None else time.monotonic() + self.wait

    def expire(self) -> None:
        """Ends the wait now."""
        self._at = -math.inf

    @property
    def passed(self) -> bool:
        return time.monotonic() >= self._at

    @property
    def left(self) -> float:
        return max(0, self._at - time.monotonic())

    def sleep(self, at_most: float = LOOK_AGAIN, gather: float = 0) -> Sleep:
        """Makes a sleep that ends by the deadline."""
        left = self.left
        return Sleep(max(0, min(at_most, LOOK_AGAIN, left)), min(gather, left))
