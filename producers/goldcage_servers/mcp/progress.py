"""A call's progress notifications: how long it has run, and its command's last line."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import anyio

from goldcage import AsyncJob
from goldcage_servers.mcp import sizing
from goldcage_servers.mcp.output import Output

EVERY = 2.0
_TAIL_BYTES = 4096
_MESSAGE_CHARS = 200

Send = Callable[[float, None, str | None], Awaitable[None]]


class Progress:
    """Looks at a job's output now and then. Following it could hold a busy program back."""

    def __init__(self) -> None:
        self.job: AsyncJob | None = None
        self._cursor, self._tail = "", b""

    @contextmanager
    def reported(self, send: Send) -> Iterator[None]:
        reporting = asyncio.create_task(self._report(send))
        try:
            yield
        finally:
            reporting.cancel()

    async def _report(self, send: Send) -> None:
        began = anyio.current_time()
        while True:
            await anyio.sleep(EVERY)
            line = await self._last_line(self.job) if self.job else ""
            await send(round(anyio.current_time() - began, 1), None, line or None)

    async def _last_line(self, job: AsyncJob) -> str:
        new = Output.after(self._cursor)
        await new.add_so_far(job)
        self._cursor = new.cursor
        self._tail = b"".join([self._tail, *new.data.values()])[-_TAIL_BYTES:]
        text = sizing.plain(self._tail.decode(errors="replace"))
        return text.rstrip().rpartition("\n")[2][:_MESSAGE_CHARS]
