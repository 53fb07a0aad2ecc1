"""Threads for blocking work, at which tenants take turns."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from goldcage_core.patience import patience
from goldcage_servers.gateway.shares import Shares
from goldcage_servers.gateway.visits import Visit

T = TypeVar("T")

SPARE = 16
"""Threads for long work beyond the shared ones, for tenants who have none."""


class Threads:
    """A pool in which no tenant holds every thread. `long` work stops when its caller goes."""

    def __init__(self, count: int, name: str, *, long: bool = False) -> None:
        self.pool = ThreadPoolExecutor(count + SPARE * long, name)
        self._shares, self._long = Shares(count), long

    async def run(self, visit: Visit, work: Callable[[], T], *, answers: bool = True) -> T:
        """Does `work` in the visit's turn. If it `answers`, the tenant's readers come first."""
        loop, done = asyncio.get_running_loop(), partial(self._shares.give_back, visit.account, 1)
        while True:
            await visit.take(self._shares, 1, stay=not self._long)
            # Only now, or all who stood in line would have passed before the first had answered.
            if not (answers and visit.backed_up):
                break
            done()
            await visit.until_read()

        def done_later(_: object) -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(done)

        work = partial(_while_wanted, visit, work) if self._long else work
        # The copied context carries the caller's span.
        running = self.pool.submit(contextvars.copy_context().run, work)
        try:
            return await asyncio.wrap_future(running)
        finally:
            if running.done():
                done()
            else:  # A request that was cut has not freed its thread.
                running.add_done_callback(done_later)


def _while_wanted(visit: Visit, work: Callable[[], T]) -> T:
    visit.check()
    with patience(None, visit.check):
        return work()
