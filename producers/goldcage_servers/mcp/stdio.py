"""MCP over standard input and output. In revisions that have connections, the process is one."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

import anyio
from mcp.server.stdio import stdio_server

from goldcage import AsyncClient, AsyncSession
from goldcage_core.errors import SessionNotFound
from goldcage_servers.mcp.handles import Handles
from goldcage_servers.mcp.sandbox import NONE_YET, destroy
from goldcage_servers.mcp.server import Caller, build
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


class LocalPlaces:
    """Counts the handles that this process has opened."""

    def __init__(self, cage: AsyncClient) -> None:
        self._cage = cage
        self._sessions: dict[str, str | None] = {}

    async def take(self, name: str, most: int, seconds: float) -> bool:
        if len(self._sessions) >= most:
            for each, session_id in list(self._sessions.items()):
                if session_id and not await self._is_open(session_id):
                    await self.give_back(each)
        if room := len(self._sessions) < most:
            self._sessions[name] = None
        return room

    async def fill(self, name: str, session_id: str) -> None:
        self._sessions[name] = session_id

    async def give_back(self, name: str) -> None:
        self._sessions.pop(name, None)

    async def _is_open(self, session_id: str) -> bool:
        try:
            return await (await self._cage.attach(session_id)).state() == "open"
        except SessionNotFound:
            return False


def local_caller(cage: AsyncClient) -> Caller:
    return Caller(cage, Handles(cage, LocalPlaces(cage)), Local(cage), str)


async def serve(cage: AsyncClient, settings: McpSettings) -> None:
    """Serves until standard input ends or a signal comes, and destroys the connection's sandbox.

    Those with handles are left, as a client may go on with them in another process.
    """
    caller = local_caller(cage)
    server = build(settings, lambda _: caller)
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
            assert caller.connection
            await destroy(cage, await caller.connection.held())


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
