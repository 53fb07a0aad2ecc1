"""Makes a few of the store's transfers at once, under the caller's patience."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from goldcage_core.errors import GoldcageError
from goldcage_core.patience import HELD_UP, TICK, Source, Wait, allowed, check, patience

T = TypeVar("T")
R = TypeVar("R")

WIDTH = 4
"""Transfers at a time, unless the caller asks for more."""


def each(work: Callable[[T], R], items: Sequence[T], store: Source, width: int = WIDTH) -> list[R]:
    """Does `work` for every item. The first error ends the rest, and none outlasts the call."""
    if len(items) < 2:
        return [work(item) for item in items]
    seconds, stopped, held_up = allowed(store.seconds), threading.Event(), threading.Event()

    def still_wanted() -> None:
        if stopped.is_set():
            raise GoldcageError("the transfer was given up")

    # The caller's own checks and notices are not made to run on several threads.
    @contextmanager
    def waiting(what: str, cause: str) -> Iterator[None]:
        held_up.set()
        yield

    def run(item: T) -> R:
        with patience(seconds, still_wanted, waiting, fresh=True):
            return work(item)

    pool = ThreadPoolExecutor(width, "transfers")
    try:
        with Wait(store) as course:
            futures = [pool.submit(run, item) for item in items]
            left = set(futures)
            while left:
                done, left = wait(left, TICK, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                check()
                if held_up.is_set():
                    course.held_up(time.monotonic() - HELD_UP)
            return [future.result() for future in futures]
    finally:
        stopped.set()
        pool.shutdown(cancel_futures=True)
