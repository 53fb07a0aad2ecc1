"""MCP over standard input and output: the process is the connection."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import anyio
from mcp.server.stdio import stdio_server

from goldcage import AsyncClient, AsyncSession
from goldcage_core.errors import GoldcageError
from goldcage_servers.mcp.sandbox import NONE_YET, destroy
from goldcage_servers.mcp.server import build
from goldcage_servers.mcp.settings import McpSettings


class Local:
    """A connection that this process remembers."""

    def __init__(self, cage: AsyncClient) -> None:
        self.cage, self.opening = cage, asyncio.Lock()
        self.session: AsyncSession | None = None
        self._held = NONE_YET

    async def held(self) -> str:
        return self._held

    async def swap(self, old: str, new: str) -> str:
        if self._held == old:
            self._held = new
        return self._held

    async def running(self, call: str, job_id: str) -> None:
        """Notes nothing, as here the SDK cancels the call's own task."""

    def detail(self, error: GoldcageError) -> str:
        return str(error)


async def serve(cage: AsyncClient, settings: McpSettings) -> None:
    """Serves until standard input ends or a signal comes, and destroys the sandbox."""
    connection = Local(cage)
    server = build(settings, lambda _: connection)
    async with cage:
        try:
            with anyio.CancelScope() as serving:
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
                # It also points descriptor 1 at standard error, so no stray print reaches the wire.
                async with stdio_server(stdin=cast(Any, _lines())) as (reading, writing):
                    await server.run(reading, writing, server.create_initialization_options())
        except* BrokenPipeError:
            pass  # The client has gone.
        finally:
            await destroy(cage, await connection.held())


async def _lines() -> AsyncIterator[str]:
    """Standard input. The SDK reads it in a thread, which no signal could then stop."""
    line = bytearray()
    while True:
        with suppress(PermissionError):  # A plain file cannot be polled, and never blocks.
            await anyio.wait_readable(0)
        chunk = os.read(0, 1 << 16)
        *ends, rest = (chunk or b"\n").split(b"\n")
        for end in ends:
            if text := (line + end).decode("utf-8-sig", errors="replace").strip():
                yield text
            line.clear()
        line += rest
        if not chunk:
            return
