"""Adds up what an attempt or a session uses, while it runs."""

import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from goldcage_core.contract.result import EgressDecision
from goldcage_core.ledger.records import Used


class Reading(NamedTuple):
    """A sandbox's counters, which only rise."""

    cpu_seconds: float = 0
    egress_bytes: int = 0


FRESH = Reading()


def traffic_of(decisions: Iterable[EgressDecision]) -> int:
    return sum(each.bytes_sent + each.bytes_received for each in decisions)


class Meter:
    """Running totals over the stretches between `start` and `stop`. Any thread may `read`.

    One meter can start at the reading where another stopped, so that nothing falls between.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gauge: Callable[[], Reading] | None = None
        self._last, self._since, self._memory_mb = FRESH, 0.0, 0
        self._cpu_seconds = self._memory_mb_seconds = 0.0
        self._egress_bytes = 0

    def start(self, gauge: Callable[[], Reading], at: Reading = FRESH, memory_mb: int = 0) -> None:
        with self._lock:
            self._gauge, self._last, self._memory_mb = gauge, at, memory_mb
            self._since = time.monotonic()

    def stop(self) -> Reading:
        """Gives the last reading. The sandbox is not read again, as it may go to another job."""
        with self._lock:
            self._catch_up()
            self._gauge = None
            return self._last

    def read(self, egress_bytes: int = 0, **others: int) -> Used:
        """Gives the totals, together with those that were counted elsewhere."""
        with self._lock:
            self._catch_up()
            return Used(
                cpu_us=round(self._cpu_seconds * 1e6),
                memory_mb_ms=round(self._memory_mb_seconds * 1000),
                egress_bytes=self._egress_bytes + egress_bytes,
                **others,
            )

    def _catch_up(self) -> None:
        if not self._gauge:
            return
        now = time.monotonic()
        self._memory_mb_seconds += self._memory_mb * (now - self._since)
        self._since = now
        with suppress(OSError):  # Heartbeats read too, and must go on.
            seen, last = self._gauge(), self._last
            # A sandbox that the watchdog has removed reads as zero.
            self._last = Reading(
                max(seen.cpu_seconds, last.cpu_seconds), max(seen.egress_bytes, last.egress_bytes)
            )
            self._cpu_seconds += self._last.cpu_seconds - last.cpu_seconds
            self._egress_bytes += self._last.egress_bytes - last.egress_bytes
