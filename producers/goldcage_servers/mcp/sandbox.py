"""A connection's own sandbox: opened on first use, and never replaced without a word.

It serves calls that give no handle, where they may do without one.
"""

import asyncio
from typing import Protocol

import anyio

from goldcage import AsyncClient, AsyncSession
from goldcage.adapter_tools import in_passing, open_session
from goldcage_servers.mcp import wording
from goldcage_servers.mcp.settings import McpSettings

NONE_YET = ""
GONE = "gone"
"""Held in place of a session that has ended, until another is opened."""


class Connection(Protocol):
    """What is remembered of one client between its calls."""

    cage: AsyncClient
    opening: asyncio.Lock
    session: AsyncSession | None
    """Shared by its calls, so that parallel ones run in the order they came."""

    async def held(self) -> str:
        """A session's id, `NONE_YET` or `GONE`."""

    async def swap(self, old: str, new: str) -> str:
        """Holds `new` if it still holds `old`, and gives what it now holds."""

    async def running(self, call: str, job_id: str) -> None:
        """Notes which job serves a call, for whoever receives the call's cancellation."""


class Sandbox:
    """One call's way to its connection's session."""

    gone = wording.SANDBOX_GONE

    def __init__(self, connection: Connection, settings: McpSettings) -> None:
        self._connection, self._settings = connection, settings
        self._id = NONE_YET
        self.replaced = False
        """Whether this call came after the connection's sandbox had ended."""

    async def session(self) -> AsyncSession:
        connection = self._connection
        self.replaced = await connection.held() == GONE
        async with connection.opening:
            self._id = await connection.held()
            if self._id in (NONE_YET, GONE):
                connection.session = await self._open()
            elif not connection.session or connection.session.id != self._id:
                connection.session = await connection.cage.attach(self._id)
            return connection.session

    async def forget(self) -> bool:
        """Lets the next call open another. False if there was none; else the model must be told."""
        if self._id in (NONE_YET, GONE):
            return False
        await self._connection.swap(self._id, GONE)
        return True

    async def _open(self) -> AsyncSession:
        cage, settings = self._connection.cage, self._settings
        given = settings.session() | {"wait": settings.wait}
        session = await open_session(cage, given, idle=settings.idle, lifetime=settings.lifetime)
        with anyio.CancelScope(shield=True):
            try:
                self._id = await self._connection.swap(self._id, session.id)
            finally:
                if self._id != session.id:  # Another gateway was first, or the client has left.
                    await in_passing(session.close())
        return session if self._id == session.id else await cage.attach(self._id)


async def has_sandbox(connection: Connection) -> bool:
    return await connection.held() not in (NONE_YET, GONE)


async def destroy(cage: AsyncClient, held: str) -> None:
    """Closes the session of a connection that has ended."""

    async def close() -> None:
        await (await cage.attach(held)).close()

    if held not in (NONE_YET, GONE):
        await in_passing(close())  # If the fleet cannot be told, the session's `idle` ends it.
