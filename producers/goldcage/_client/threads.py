"""The threads on which an async client does its blocking work."""

import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from goldcage_core.patience import HELD_UP

T = TypeVar("T")

MOST_ASIDE = 256


class Threads:
    """Does a few pieces of work at a time, in order.

    One that an outage holds up stops counting, or it would keep a call with a short `wait` from
    its turn.
    """

    def __init__(self, count: int) -> None:
        self._count, self._lock = count, threading.Lock()
        # Its threads end when the client is collected, so a call may still clean up after `close`.
        self._pool = ThreadPoolExecutor(count + MOST_ASIDE, "goldcage")
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._working = 0
        self._aside: set[int] = set()

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._waiting.append((future, work))
        self._staff()
        return future

    def held_up(self, since: float) -> None:
        """Says that this thread's work, which began at `since`, is waiting."""
        thread = threading.get_ident()
        with self._lock:
            stuck = self._aside or time.monotonic() - since >= HELD_UP
            if not stuck or thread in self._aside or len(self._aside) >= MOST_ASIDE:
                return
            self._aside.add(thread)
            self._working -= 1
        self._staff()

    def _staff(self) -> None:
        with self._lock:
            if not self._waiting or self._working >= self._count:
                return
            self._working += 1
        self._pool.submit(self._serve)

    def _serve(self) -> None:
        while taken := self._take():
            _do(*taken)
            del taken

    def _take(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._lock:
            if (thread := threading.get_ident()) in self._aside:
                self._aside.remove(thread)
            elif self._waiting:
                return self._waiting.popleft()
            else:
                self._working -= 1
        return None


def _do(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
