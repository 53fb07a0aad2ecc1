"""Waits until Redis's replicas hold what a call wrote or saw."""

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from goldcage_core.errors import Unavailable
from goldcage_core.ledger.redis.wire import Command

LONGEST_WAIT = 1000
"""Milliseconds after which a replica counts as missing."""
MISSING_FOR = 2.0
"""Seconds for which it is then taken to be missing still."""

# A bare INCR is refused when Redis is full, and finishing or reading a job must not be.
_WRITE = "#!lua flags=allow-oom\nreturn redis.call('INCR', KEYS[1])"

Send = Callable[[Sequence[Command]], list[Any]]


class Replicas:
    """Sends commands, and raises unless `wanted` replicas then answer.

    While some are missing only one call at a time waits for them. The others fail at once, or
    callers who keep asking for results would hold all of a gateway's threads.
    """

    def __init__(self, send: Send, wanted: int, counter: str, address: str) -> None:
        self._send, self._wanted, self._counter, self._address = send, wanted, counter, address
        self._waiting = threading.Lock()
        self._answered, self._missing_until = 0, 0.0

    def send(self, commands: Sequence[Command]) -> list[Any]:
        if time.monotonic() >= self._missing_until:
            return self._send_and_wait(commands)
        if not self._waiting.acquire(blocking=False):
            self._send(commands)  # A result or a revocation is still better on the primary alone.
            raise self._too_few()
        try:
            return self._send_and_wait(commands)
        finally:
            self._waiting.release()

    def _send_and_wait(self, commands: Sequence[Command]) -> list[Any]:
        # All on one connection, and repeated together: a new primary must not vouch for what
        # only the old one saw. WAIT needs a write to wait for, which a read or a repeat lacks.
        write, wait = ("EVAL", _WRITE, 1, self._counter), ("WAIT", self._wanted, LONGEST_WAIT)
        *replies, _, answered = self._send([*commands, write, wait])
        if answered < self._wanted:
            self._answered, self._missing_until = answered, time.monotonic() + MISSING_FOR
            raise self._too_few()
        self._missing_until = 0.0
        return replies

    def _too_few(self) -> Unavailable:
        return Unavailable(
            f"{self._answered} of {self._wanted} replicas of Redis at {self._address} answered; "
            "mend the replicas, or lower GOLDCAGE_REPLICAS"
        )
