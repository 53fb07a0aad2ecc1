"""A process of a session, for asyncio."""

import asyncio
import weakref
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial

from goldcage._backends.calls import Call
from goldcage._backends.processes import output
from goldcage._backends.processes.position import Counts
from goldcage._backends.processes.route import Route
from goldcage._backends.processes.starting import Found
from goldcage._backends.processes.writer import Data, Writer
from goldcage._client.driver_async import Driver
from goldcage._client.job_async import AsyncJob
from goldcage._client.session_order import Turns
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.result import LogChunk


class AsyncProcess(AsyncJob):
    """A job that runs beside its session's steps, as `Process` is, whose calls are awaited."""

    def __init__(self, driver: Driver, route: Route, found: Found) -> None:
        super().__init__(driver, route.job_id)
        self.pid, self.tty, self.labels = found.pid, found.tty, found.labels
        self._route, self._writer, self._turns = route, Writer(route, found.tty), Turns()
        self._marking: set[asyncio.Task[Counts]] = set()
        """Each finds out what "now" is. Input waits for them, or its answer could be missed."""
        weakref.finalize(self, self._writer.detach).atexit = False

    def __repr__(self) -> str:
        return f"AsyncProcess({self.id!r}, pid={self.pid})"

    async def write(self, data: Data) -> None:
        async with self._turns.next():
            await self._send(partial(self._writer.write, data))

    async def close_stdin(self) -> None:
        async with self._turns.next():
            await self._send(self._writer.close_stdin)

    async def resize(self, cols: int, rows: int) -> None:
        await self._send(partial(self._writer.resize, cols, rows))

    async def signal(self, number: int) -> None:
        await self._send(partial(self._writer.signal, number))

    def logs(
        self, follow: bool = False, *, since: output.Since = "start", lossless: bool = False
    ) -> AsyncGenerator[LogChunk, None]:
        if counts := output.counts_of(since):
            return self._driver.drive(partial(output.read, self._route, counts, follow, lossless))
        now = asyncio.create_task(self._driver.one(partial(output.written, self._route)))
        self._marking.add(now)
        now.add_done_callback(self._marking.discard)

        async def from_now() -> AsyncGenerator[LogChunk, None]:
            async with aclosing(self.logs(follow, since=await now, lossless=lossless)) as chunks:
                async for chunk in chunks:
                    yield chunk

        return from_now()

    async def detach(self) -> None:
        self._writer.detach()

    async def _send(self, call: Callable[[Inbox], Call[None]]) -> None:
        if self._marking:
            await asyncio.wait(self._marking)
        await self._driver.one(call)
