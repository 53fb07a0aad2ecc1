"""Dramatiq's worker threads, with a cheaper way to hand them their messages."""

import queue
from typing import Any

import dramatiq


class Admitted(dramatiq.MessageProxy):
    """A job's message, whose fields are found without first failing as attributes."""

    def __init__(self, message: dramatiq.Message[Any]) -> None:
        super().__init__(message)
        vars(self).update(vars(message))


class _InOrder(queue.SimpleQueue[Any]):
    """Stands in for Dramatiq's queue by priority, as there is one actor and nobody joins it.

    A `get` may outlast its timeout, which only keeps an idle daemon thread from ending.
    """

    def task_done(self) -> None:
        pass


class Threads(dramatiq.Worker):
    """Runs a broker's messages."""

    def __init__(self, broker: dramatiq.Broker, count: int, timeout_ms: int = 60_000) -> None:
        super().__init__(broker, worker_threads=count, worker_timeout=timeout_ms)
        self.work_queue = _InOrder()  # type: ignore[assignment]

    def add(self) -> None:
        self._add_worker()
