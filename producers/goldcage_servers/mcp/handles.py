"""Sandboxes that a model opens itself, and names in each call by a handle.

A handle is a session's id and a secret, whose digest is one of the session's labels. So any process
of the same tenant can check it, and neither a log nor a list of sessions gives it away.
"""

import asyncio
import hashlib
import re
import secrets
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakValueDictionary

from goldcage import AsyncClient, AsyncSession
from goldcage.adapter_tools import in_passing, open_session
from goldcage_core.errors import SessionNotFound
from goldcage_servers.mcp import wording
from goldcage_servers.mcp.replies import Refusal
from goldcage_servers.mcp.settings import McpSettings

LABEL = "handle"
_HANDLE = re.compile(r"sb1_([0-9a-f]{24})[0-9a-f]{24}")


class Places(Protocol):
    """Counts the handles whose sandboxes are opening or open."""

    async def take(self, name: str, most: int, seconds: float) -> bool:
        """Keeps a place for `seconds`, unless there are `most` already."""

    async def fill(self, name: str, session_id: str) -> None:
        """Keeps the place until the session ends."""

    async def give_back(self, name: str) -> None: ...


@dataclass
class _InUse:
    """Shared by a handle's calls that are under way, so that they run in the order they came."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    session: AsyncSession | None = None


class Handles:
    """One tenant's handles."""

    def __init__(self, cage: AsyncClient, places: Places) -> None:
        self._cage, self._places = cage, places
        self._in_use = WeakValueDictionary[str, _InUse]()

    async def open(self, settings: McpSettings) -> str:
        secret = secrets.token_hex(12)
        name, session = _digest(secret), None
        if not await self._places.take(name, settings.max_handles, settings.wait + 60):
            raise Refusal(wording.too_many(settings))
        given = settings.session()
        given |= {"wait": settings.wait, "labels": given["labels"] | {LABEL: name}}
        try:
            session = await open_session(
                self._cage, given, idle=settings.idle, lifetime=settings.lifetime
            )
            await self._places.fill(name, session.id)
        except BaseException:
            if session:
                await in_passing(session.close())
            await in_passing(self._places.give_back(name))
            raise
        return f"sb1_{session.id}{secret}"

    def sandbox(self, handle: str) -> "Named":
        if not (found := _HANDLE.fullmatch(handle.strip())):
            raise Refusal(wording.NO_SUCH_HANDLE)
        in_use = self._in_use.setdefault(found[0], _InUse())
        return Named(self._cage, found[1], _digest(found[0][found.end(1) :]), in_use)


class Named:
    """One call's way to the session that its handle names."""

    replaced = False
    gone = wording.HANDLE_GONE

    def __init__(self, cage: AsyncClient, session_id: str, digest: str, in_use: _InUse) -> None:
        self._cage, self._id, self._digest, self._in_use = cage, session_id, digest, in_use

    async def session(self) -> AsyncSession:
        async with self._in_use.lock:
            if not self._in_use.session:
                self._in_use.session = await self._checked()
            return self._in_use.session

    async def forget(self) -> bool:
        return True

    async def _checked(self) -> AsyncSession:
        try:
            session = await self._cage.attach(self._id)
            label = (await session.info()).labels.get(LABEL, "")
        except SessionNotFound:
            raise Refusal(wording.NO_SUCH_HANDLE) from None
        if not secrets.compare_digest(label.encode(), self._digest.encode()):
            raise Refusal(wording.NO_SUCH_HANDLE)
        return session


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()[:32]
