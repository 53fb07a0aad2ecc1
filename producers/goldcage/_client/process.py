"""A process of a session, for ordinary code."""

import weakref
from collections.abc import Generator
from functools import partial

from goldcage._backends.processes import output
from goldcage._backends.processes.route import Route
from goldcage._backends.processes.starting import Found
from goldcage._backends.processes.writer import Data, Writer
from goldcage._client.driver import drive, one
from goldcage._client.job import Job
from goldcage_core.contract.result import LogChunk


class Process(Job):
    """A job that runs beside its session's steps, with live input and output. Threads may share it.

    Get one from `Session.start`, `Session.processes` or `Session.process`.
    """

    def __init__(self, route: Route, found: Found) -> None:
        super().__init__(route.jobs, route.job_id)
        self.pid = found.pid
        """As programs in the sandbox see it. None if it ended before it had one."""
        self.tty = found.tty
        self.labels = found.labels
        self._route, self._writer = route, Writer(route, found.tty)
        weakref.finalize(self, self._writer.detach).atexit = False

    def __repr__(self) -> str:
        return f"Process({self.id!r}, pid={self.pid})"

    def write(self, data: Data) -> None:
        """Sends bytes or text to its input, and waits until it has room for all of it.

        Raises `ProcessEnded` if it has ended, or its input is closed.
        """
        one(partial(self._writer.write, data))

    def close_stdin(self) -> None:
        """Ends its input, after all that was written."""
        one(self._writer.close_stdin)

    def resize(self, cols: int, rows: int) -> None:
        """Sets the size of its terminal."""
        one(partial(self._writer.resize, cols, rows))

    def signal(self, number: int) -> None:
        """Signals its process group, ahead of any input. Does nothing if it has ended."""
        one(partial(self._writer.signal, number))

    def logs(
        self, follow: bool = False, *, since: output.Since = "start", lossless: bool = False
    ) -> Generator[LogChunk, None, None]:
        """Yields the output so far; with `follow`, also the rest, for as long as it runs.

        `since` is "start", "now", or the bytes of stdout and of stderr to pass over. A chunk's
        `dropped` counts what is missing before it. A reader that stalls is skipped past, unless
        it is `lossless`: then the program waits.
        """
        counts = output.counts_of(since) or one(partial(output.written, self._route))
        return drive(partial(output.read, self._route, counts, follow, lossless))

    def detach(self) -> None:
        """Closes the stream that `write` and the controls keep open. The process runs on."""
        self._writer.detach()
