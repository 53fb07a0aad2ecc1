"""A watch on a session's files: the calls that read its events, and a class for each client."""

import asyncio
import errno
from collections import deque
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import aclosing, closing
from functools import partial
from typing import Any, Self

from goldcage._backends.calls import Call, Deadline, Pull, Sleep
from goldcage._backends.leaving import tidy
from goldcage._backends.processes import output
from goldcage._backends.processes.route import Route
from goldcage._backends.sessions import answer_of, result_of
from goldcage._client.driver import drive, one
from goldcage._client.driver_async import Driver
from goldcage_core.contract.file_events import EventDecoder, FileEvent
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.operations import Watch
from goldcage_core.contract.result import LogChunk, Result
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, file_error
from goldcage_core.explain import quote

_CAUSES = {
    errno.ENOSPC: "It has too many folders to watch; watch a part of it",
    errno.EMFILE: "The sandbox has too many watches; close some",
}


class _Events:
    """A reader's place in a watch's output. No stream stays open between calls."""

    def __init__(self, route: Route, watch: Watch) -> None:
        self.id, self.path = route.job_id, watch.path
        self.ended = False
        """Whether it is over, and all of its events have been read."""
        self._route, self._watch = route, watch
        self._decoder, self._counts = EventDecoder(), {"stdout": 0, "stderr": 0}
        self._unread: deque[FileEvent] = deque()
        self._closed = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r}, {self.path!r})"

    def _until_ready(self, inbox: Inbox) -> Call[None]:
        try:
            with closing(self._receive(True, inbox)) as arrivals:
                for sleep in arrivals:
                    if self._decoder.ready:
                        break
                    if sleep:
                        yield sleep
            if not self._decoder.ready:
                yield from self._end(inbox)
        except BaseException:
            tidy(self._close)
            raise
        yield None

    def _some(self, wait: float | None, inbox: Inbox) -> Call[list[FileEvent]]:
        deadline = Deadline(wait)
        if not self.ended:
            yield from filter(None, self._receive(False, inbox))
        if not (self.ended or self._unread):
            with closing(self._receive(True, inbox)) as arrivals:
                for sleep in arrivals:
                    if self._unread or deadline.passed:
                        break
                    if isinstance(sleep, Sleep):
                        yield deadline.sleep(sleep.seconds)
                else:
                    yield from self._end(inbox)
        found, self._unread = list(self._unread), deque()
        yield found

    def _all(self, inbox: Inbox) -> Call[FileEvent]:
        while self._unread:
            yield self._unread.popleft()
        if self.ended:
            return
        with closing(self._receive(True, inbox)) as arrivals:
            for sleep in arrivals:
                while self._unread:
                    yield self._unread.popleft()
                if sleep:
                    yield sleep
        yield from self._end(inbox)

    def _receive(self, follow: bool, inbox: Inbox) -> Call[None]:
        """Adds to the unread events, and yields None after each piece of output."""
        since = self._counts["stdout"], self._counts["stderr"]
        with closing(output.read(self._route, since, follow, False, inbox)) as chunks:
            for chunk in chunks:
                if not isinstance(chunk, LogChunk):
                    yield chunk
                    continue
                self._counts[chunk.stream] += chunk.dropped + len(chunk.data)
                if chunk.stream == "stdout":
                    self._unread += self._decoder.feed(chunk.data, after_gap=bool(chunk.dropped))
                yield None

    def _end(self, inbox: Inbox) -> Generator[Sleep | Pull, Any, None]:
        """Raises why the watch stopped, unless it was closed or its folder went."""
        if not self._closed:
            route = self._route
            self._check((yield from result_of(route.jobs.result(route.job_id, None, inbox))))
        self.ended = True

    def _check(self, result: Result) -> None:
        if result.status == Status.FAILED and self._decoder.ready:
            why = f"its process ended with code {result.exit_code}; watch it again"
            raise GoldcageError(f"the watch of {quote(self.path)} stopped: {why}")
        if result.status == Status.FAILED and result.exit_code in _CAUSES:
            raise file_error(result.exit_code, self.path, _CAUSES[result.exit_code])
        answer_of(self._route.sessions, self._route.session_id, self._watch, result)

    def _close(self) -> None:
        self._closed = True
        self._route.jobs.cancel(self.id)


class Watcher(_Events):
    """Changes to a session's files, in order. Get one from `Session.watch`.

    To iterate is to wait for each, until it is closed. One thread may read, and any may close.
    """

    def begin(self) -> Self:
        """Waits until the watch is in force."""
        one(self._until_ready)
        return self

    def read(self, wait: float | None = None) -> list[FileEvent]:
        """Gives the events that have not been read. With none, it waits up to `wait` for one."""
        return one(partial(self._some, wait))

    def __iter__(self) -> Iterator[FileEvent]:
        return drive(self._all)

    def close(self) -> None:
        """Stops watching. Safe to repeat."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        tidy(self._close)


class AsyncWatcher(_Events):
    """A `Watcher` whose calls are awaited."""

    def __init__(self, driver: Driver, route: Route, watch: Watch) -> None:
        super().__init__(route, watch)
        self._driver = driver

    async def begin(self) -> Self:
        await self._driver.one(self._until_ready)
        return self

    async def read(self, wait: float | None = None) -> list[FileEvent]:
        return await self._driver.one(partial(self._some, wait))

    async def __aiter__(self) -> AsyncIterator[FileEvent]:
        async with aclosing(self._driver.drive(self._all)) as events:
            async for event in events:
                yield event

    async def close(self) -> None:
        await asyncio.shield(self._driver.call(self._close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.shield(self._driver.call(tidy, self._close))
