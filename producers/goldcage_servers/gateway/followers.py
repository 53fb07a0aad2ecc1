"""Lets the followers of one job share each read of its log, and each encoding.

Whoever is at the same place in a log waits on the same reader. Those who fall behind take the
latest pieces from memory, or have a reader of their own until they catch up.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from contextvars import Context
from functools import partial
from typing import NamedTuple

from goldcage.server_api import Call, LogUpdate, RedisBackend
from goldcage_core.contract.inbox import Inbox
from goldcage_core.ledger.content.log_cursor import BadPosition, LogPosition
from goldcage_servers.gateway.answers import HOLDS
from goldcage_servers.gateway.events import event, output_event, unknown_event
from goldcage_servers.gateway.limits import Buckets
from goldcage_servers.gateway.problems import Problem
from goldcage_servers.gateway.state import Gateway, Stopping
from goldcage_servers.gateway.visits import Visit

HEARTBEAT = 15.0
"""Seconds between the comments that keep an idle stream open."""
SENDS = 500
"""A second, to all of a tenant's followers. Past that, each gets more events at a time."""
LARGE = 64 << 10
"""Bytes of events at once, past which their reader needs room as a download does."""
RECENT = 256
"""A job's latest pieces are kept for those who are behind: two a follower, up to so many."""


class Piece(NamedTuple):
    """What one read brought, as events, and the place that it leads to."""

    text: bytes
    position: LogPosition
    no_pool: str | None = None
    last: bool = False
    error: Exception | None = None
    """Why the read failed. Unless it is the `last`, it is tried again."""


class Followers:
    """All the log streams of a gateway."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._sends = gateway, Buckets(SENDS)
        self._feeds: dict[tuple[str, str], _Feed] = {}
        self._open: Counter[str] = Counter()

    async def events(
        self, tenant: str, job_id: str, start: LogPosition, follow: bool
    ) -> AsyncGenerator[bytes, None]:
        """Yields one stream. A stopping gateway leaves it without `end`, so that it is resumed."""
        gateway, visit = self._gateway, self._gateway.visit
        if self._open[visit.account] >= (most := gateway.options.max_followers):
            raise Problem(429, f"a tenant may have {most:,} log streams open at once")
        # One who does not follow is owed the log as it is now, so it shares with nobody.
        name, feeds = (visit.account, job_id), self._feeds if follow else {}
        if not (feed := feeds.get(name)):
            feed = feeds[name] = _Feed(gateway, gateway.backend(tenant), job_id, follow)
        self._open[visit.account] += 1
        feed.followers += 1
        try:
            with suppress(Stopping), closing(_Place(feed, visit, start)) as place:
                await place.open()
                yield b"retry: 1000\n\n"
                told, sent, last = False, time.monotonic(), False
                while not (last or gateway.closing):
                    text, _, no_pool, last, _ = await place.next()
                    if no_pool and not told:
                        text, told = (
                            text + event("waiting", {"waiting_for": no_pool}).encode(),
                            True,
                        )
                    if text or time.monotonic() - sent >= HEARTBEAT - 1:
                        yield text or b":\n\n"
                        text, sent = b"", time.monotonic()
                        self._sends.take(visit.account)
                        await asyncio.sleep(0 if last else self._sends.delay(visit.account))
        finally:
            text = b""
            self._open[visit.account] -= 1
            feed.followers -= 1
            if not feed.followers:
                del feeds[name]
                feed.recent.clear()


class _Feed:
    """One job's readers, and its latest pieces, each by the place that it goes on from."""

    def __init__(self, gateway: Gateway, backend: RedisBackend, job_id: str, follow: bool) -> None:
        self.followers = 0
        self.readers: dict[LogPosition, _Reader] = {}
        self.recent: dict[LogPosition, Piece] = {}
        self._gateway, self._account = gateway, gateway.visit.account
        self._call = partial(_pieces, backend, job_id, follow)
        self._size = self._attempt = 0

    async def read(self, start: LogPosition) -> AsyncGenerator[Piece, None]:
        """Yields the pieces from a place on. While they are large, it holds room for them."""
        # A visit of its own, as it may outlast the request that began it.
        visit, waited = Visit(self._gateway.buffers, account=self._account), False
        with visit.begun():
            while True:
                async with aclosing(self._gateway.drive(partial(self._call, start))) as pieces:
                    async for piece in pieces:
                        if len(piece.text) > LARGE:
                            if not (visit.streaming or visit.stream_at_once(HOLDS)):
                                del piece  # It is read again when there is room.
                                break
                            waited = False
                        elif not waited:
                            visit.end_stream()
                        start = piece.position
                        yield piece
                await visit.stream(HOLDS)
                waited = True

    def remember(self, start: LogPosition, piece: Piece) -> None:
        if piece.position.attempt > self._attempt:  # A newcomer gets only the latest attempt.
            self.recent, self._size, self._attempt = {}, 0, piece.position.attempt
        most = min(RECENT, 2 * self.followers)
        while len(self.recent) >= most > 0 or self._size > most * LARGE // 16:
            self._size -= len(self.recent.pop(next(iter(self.recent))).text)
        if piece.text and start not in self.recent:
            self.recent[start] = piece._replace(no_pool=None)
            self._size += len(piece.text)

    def since(self, position: LogPosition) -> Piece | None:
        """Joins the pieces that follow a place, if they are at hand."""
        texts, size, found = [], 0, None
        while (piece := self.recent.get(position)) and not (found and found.last):
            if (size := size + len(piece.text)) > LARGE and found:
                break
            texts.append(piece.text)
            found, position = piece, piece.position
        return found and found._replace(text=b"".join(texts))


class _Reader:
    """Reads on from a place in a log, a piece each time that anyone asks."""

    def __init__(self, feed: _Feed, position: LogPosition) -> None:
        self.users = 0
        self.seen: Piece | None = None
        """The last read, without its text."""
        self._feed, self._position = feed, position
        self._wanted, self._asking = asyncio.Event(), list[asyncio.Future[Piece]]()
        self._task = asyncio.create_task(self._run(), context=Context())
        feed.readers[position] = self

    def next(self) -> asyncio.Future[Piece]:
        self._asking.append(coming := asyncio.get_running_loop().create_future())
        self._wanted.set()
        return coming

    def leave(self) -> None:
        self.users -= 1
        if not self.users:
            self._unlist()
            self._task.cancel()

    async def _run(self) -> None:
        try:
            async with aclosing(self._feed.read(self._position)) as pieces:
                while self._move(await anext(pieces)):
                    await self._wanted.wait()
                await asyncio.Event().wait()  # Its room is kept until its last piece is taken.
        except Exception as error:
            self._move(Piece(b"", self._position, last=True, error=error))

    def _move(self, piece: Piece) -> bool:
        """Hands a piece out, and says whether to go on: not where another reader is already."""
        self._feed.remember(self._position, piece)
        asking, self._asking = self._asking, []
        for coming in asking:
            if not coming.done():
                coming.set_result(piece)
        self._wanted.clear()
        self._unlist()
        self._position, self.seen = piece.position, piece._replace(text=b"", error=None)
        if piece.last or not self.users:
            return False
        return self._feed.readers.setdefault(piece.position, self) is self

    def _unlist(self) -> None:
        if self._feed.readers.get(self._position) is self:
            del self._feed.readers[self._position]


class _Place:
    """Where one follower has got to."""

    def __init__(self, feed: _Feed, visit: Visit, position: LogPosition) -> None:
        self._feed, self._visit, self._position = feed, visit, position
        self._reader: _Reader | None = None
        self._no_pool: str | None = None

    async def open(self) -> None:
        """Raises if the log cannot be read from here, while the request can still be refused."""
        if self._position not in self._feed.recent:
            piece = self._join().seen or await self._join().next()
            if piece.error:
                raise piece.error
            self._no_pool = piece.no_pool

    async def next(self) -> Piece:
        while True:
            await self._visit.until_read()
            piece = self._feed.since(self._position)
            if no_pool := self._no_pool:
                self._no_pool = None
                piece = (piece or Piece(b"", self._position))._replace(no_pool=no_pool)
            piece = piece or await self._join().next()
            if piece.error and piece.last:
                raise piece.error
            if not self._visit.backed_up:
                self._position = piece.position
                if self._reader is not self._feed.readers.get(piece.position):
                    self.close()
                return piece
            del piece  # It is had again when there is room for it.

    def _join(self) -> _Reader:
        reader = self._feed.readers.get(self._position) or _Reader(self._feed, self._position)
        reader.users += 1
        self.close()
        self._reader = reader
        return reader

    def close(self) -> None:
        if self._reader:
            self._reader.leave()
        self._reader = None


def _pieces(
    backend: RedisBackend, job_id: str, follow: bool, position: LogPosition, inbox: Inbox
) -> Call[Piece]:
    """Puts the log's updates into words, on the thread that reads them."""
    try:
        with closing(backend.log_updates(job_id, follow, inbox, position, HEARTBEAT)) as updates:
            for update in updates:
                if not isinstance(update, LogUpdate):
                    yield update
                    continue
                position = update.chunks[-1][1] if update.chunks else position
                yield Piece(
                    _text(update), position, update.no_pool, bool(update.end), update.outage
                )
    except BadPosition:
        raise unknown_event() from None


def _text(update: LogUpdate) -> bytes:
    end = event("end", {"status": update.end}) if update.end else ""
    return ("".join(output_event(*each) for each in update.chunks) + end).encode()
