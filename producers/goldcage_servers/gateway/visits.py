"""One request while it lasts: whose shares it draws on, and whether its caller is still there."""

import asyncio
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import NamedTuple

from starlette.requests import ClientDisconnect

from goldcage_servers.gateway.shares import Shares

LINK = "goldcage.link"
"""The connection's place in a request's scope."""


class Link:
    """What a request may know of its connection. `Protocol` keeps it true."""

    def __init__(self) -> None:
        self.lost = False
        self.on_loss: set[Callable[[], None]] = set()
        self.clear = asyncio.Event()
        """Set unless what was written is waiting for the client to read."""
        self.clear.set()

    def lose(self) -> None:
        self.lost = True
        self.clear.set()
        for tell in list(self.on_loss):
            tell()


class Buffers(NamedTuple):
    """The memory that waits on clients, in bytes. Each kind is apart, so none waits on another."""

    outgoing: Shares
    incoming: Shares
    answers: Shares
    """Those that were made whole. A size is known only afterwards, so it holds up the next."""


class Visit:
    """One request's use of the gateway. Work for nobody in particular has one of its own."""

    def __init__(self, buffers: Buffers, link: Link | None = None, account: str = "") -> None:
        self.buffers, self.link, self.account = buffers, link or Link(), account
        self.streaming = 0
        """Bytes that are set aside for its answer."""
        self._over = False

    def check(self) -> None:
        """Raises if the caller hung up, or the request was cut. Any thread may call it."""
        if self._over or self.link.lost:
            raise ClientDisconnect

    @contextmanager
    def on_hang_up(self, tell: Callable[[], None]) -> Iterator[None]:
        self.link.on_loss.add(tell)
        try:
            yield
        finally:
            self.link.on_loss.discard(tell)

    async def take(self, shares: Shares, amount: int, *, stay: bool = False) -> None:
        """Waits for a share. Unless it is to `stay`, it leaves the line if the caller hangs up."""
        if not stay:
            self.check()
        if shares.take(self.account, amount):
            return
        granted = shares.ask(self.account, amount)

        def leave() -> None:
            if not (stay or granted.done()):
                granted.set_exception(ClientDisconnect())

        try:
            with self.on_hang_up(leave):
                await granted
        except asyncio.CancelledError:
            if not (granted.cancelled() or granted.exception()):
                shares.give_back(self.account, amount)
            raise

    async def stream(self, size: int) -> None:
        """Waits for room for an answer that goes in pieces, and keeps it to the request's end."""
        await self.take(self.buffers.outgoing, size)
        self.streaming += size

    def stream_at_once(self, size: int) -> bool:
        if taken := self.buffers.outgoing.take(self.account, size):
            self.streaming += size
        return taken

    def end_stream(self) -> None:
        if self.streaming:
            self.buffers.outgoing.give_back(self.account, self.streaming)
            self.streaming = 0

    @property
    def backed_up(self) -> bool:
        """Whether its tenant has so many answers unread that no more should be made."""
        return not (self.streaming or self.buffers.answers.fits(self.account))

    async def until_read(self) -> None:
        while self.backed_up:
            await self.take(self.buffers.answers, 0)

    @contextmanager
    def begun(self) -> Iterator[None]:
        """Makes it the current one. Afterwards its work stops, and what it held is free."""
        token = current.set(self)
        try:
            with leaving_nothing():
                yield
        finally:
            self._over = True
            self.end_stream()
            with suppress(ValueError):  # A task that is collected unfinished has left its context.
                current.reset(token)


@contextmanager
def leaving_nothing() -> Iterator[None]:
    """Frees what abandoned work held. Its traceback is in a cycle, which is seldom collected."""
    try:
        yield
    except (asyncio.CancelledError, ClientDisconnect) as ending:
        traceback.clear_frames(ending.__traceback__)
        raise


current = ContextVar[Visit]("visit")
