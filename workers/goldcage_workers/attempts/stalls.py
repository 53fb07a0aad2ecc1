"""The attempts of a worker that are waiting for the store or for a secret's source."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from goldcage_core.errors import Unavailable

log = logging.getLogger(__name__)

REMEMBERED = 10.0
"""Seconds for which a wait that ran out is still reported: until its job is tried again."""


class Stalls:
    """Tells of each wait, in the log and as the worker's `problem`."""

    def __init__(self, on_change: Callable[[], object] = lambda: None) -> None:
        self._on_change = on_change
        self._waits: dict[object, str] = {}
        self._ran_out: tuple[float, str] | None = None

    @property
    def problem(self) -> str | None:
        if waits := list(self._waits.values()):
            return waits[0]
        ran_out = self._ran_out
        return ran_out[1] if ran_out and time.monotonic() < ran_out[0] + REMEMBERED else None

    @contextmanager
    def waiting(self, what: str, cause: str) -> Iterator[None]:
        log.warning(f"waiting for {what}", extra={"cause": cause})
        problem = self._waits[wait := object()] = f"waiting for {what}: {cause}"
        self._on_change()
        try:
            yield
            self._ran_out = None
        except Unavailable:
            self._ran_out = time.monotonic(), problem
            raise
        finally:
            del self._waits[wait]
            self._on_change()
