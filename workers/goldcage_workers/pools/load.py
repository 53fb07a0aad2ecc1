"""Tells whether the running jobs leave any of a worker's processors free."""

import time
from contextlib import suppress

from goldcage_workers.agent_link.sandbox import Sandbox

FULL = 0.7
"""The part of the processors that jobs have when none is free. Starts and the worker take more."""


class Load:
    """Knows the sandboxes that are running a job. Safe for many threads."""

    def __init__(self, processors: int) -> None:
        self._processors = processors
        self._since: dict[Sandbox, float] = {}

    def add(self, sandbox: Sandbox) -> None:
        """Counts a sandbox whose usage has just been reset."""
        self._since[sandbox] = time.monotonic()

    def remove(self, sandbox: Sandbox) -> None:
        self._since.pop(sandbox, None)

    def is_full(self) -> bool:
        """Jobs that mostly wait do not fill it, however many they are."""
        used = 0.0
        for sandbox, since in self._since.copy().items():
            with suppress(OSError):  # It has just ended.
                used += sandbox.consumed().cpu_seconds / max(time.monotonic() - since, 0.01)
        return used >= FULL * self._processors
