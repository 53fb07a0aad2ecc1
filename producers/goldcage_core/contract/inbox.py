"""How a waiter learns which of its jobs may have changed."""

import threading
from collections.abc import Callable


class Inbox:
    """The jobs that one waiter should look at again."""

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._lock = threading.Lock()
        self._ids: dict[str, None] = {}

    def put(self, job_id: str) -> None:
        with self._lock:
            self._ids[job_id] = None
        self._wake()

    def take(self) -> list[str]:
        with self._lock:
            ids, self._ids = self._ids, {}
        return list(ids)
