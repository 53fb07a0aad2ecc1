"""Measures an action's processor time under gVisor, less what its kernel burns by itself."""

import time
from collections.abc import Callable
from contextlib import suppress

IDLE_SHARE = 0.08
"""Of a core, the most that gVisor's kernel spends on its own timers, whatever the action does."""


class Stopwatch:
    """Gives the seconds used since it was made. It should be read several times a second.

    An action's own instructions run in other processes of the host, and count in full. Its
    system calls run in gVisor's kernel, which counts as far as it was busier than when idle.
    Otherwise an action would be charged for sleeping, and for waiting on a busy host.
    """

    def __init__(self, whole: Callable[[], float], kernel: int, now: Callable[[], float]) -> None:
        self._whole, self._now = whole, now
        self._clock = (~kernel << 3) | 2  # As clock_getcpuclockid makes it.
        self._excused = self._kernel_seconds = 0.0
        self._kernel_seconds, self._at = self._read_kernel(), now()

    def __call__(self) -> float:
        used, at = self._read_kernel(), self._now()
        self._excused += max(0, min(used - self._kernel_seconds, IDLE_SHARE * (at - self._at)))
        self._kernel_seconds, self._at = used, at
        return max(0, self._whole() - self._excused)

    def _read_kernel(self) -> float:
        with suppress(OSError):  # It has died.
            return time.clock_gettime(self._clock)
        return self._kernel_seconds
