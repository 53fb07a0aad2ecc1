"""Reads a job's log as whole characters, from any place that an earlier reader had reached."""

from collections.abc import Iterator
from typing import NamedTuple

from goldcage_core.contract.characters import WholeCharacters
from goldcage_core.contract.result import STREAMS, LogChunk, Stream
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.log import LogReader
from goldcage_core.ledger.content.reader import PIECE


class LogPosition(NamedTuple):
    """A place between two entries of a log, with all that is needed to go on from it."""

    attempt: int = 0
    offset: int = 0
    held: tuple[bytes, ...] = (b"", b"")
    """Each stream's unfinished character."""


START = LogPosition()


class BadPosition(GoldcageError):
    """A log was read from an offset at which no entry starts."""


class LogCursor:
    """Turns a log's bytes into chunks, each with the position that follows it."""

    def __init__(self, start: LogPosition = START) -> None:
        self.attempt, self._reader = start.attempt, LogReader()
        self._reader.offset = start.offset
        # The store gives whole pieces, so the first read starts at the start of one.
        self._skip = start.offset % PIECE
        self._streams = {stream: WholeCharacters() for stream in STREAMS}
        for characters, held in zip(self._streams.values(), start.held, strict=True):
            characters.held = held

    @property
    def offset(self) -> int:
        """Where to read next."""
        return self._reader.offset - self._skip

    def feed(self, attempt: int, data: bytes) -> Iterator[tuple[LogChunk, LogPosition]]:
        """Reads `data`: the log from `offset`, or from its start if `attempt` is a new one."""
        if attempt != self.attempt:
            yield from self.flush()
            self.attempt, self._reader, self._skip = attempt, LogReader(), 0
        data, self._skip = data[self._skip :], max(0, self._skip - len(data))
        try:
            for stream, content in self._reader.feed(data):
                if whole := self._streams[stream].feed(content):
                    yield self._chunk(stream, whole)
        except IndexError:  # What was taken for a header names no stream.
            raise BadPosition("no entry of the job's log starts where it was read from") from None

    def flush(self) -> Iterator[tuple[LogChunk, LogPosition]]:
        """Gives the characters that were never finished."""
        for stream, characters in self._streams.items():
            if data := characters.held:
                characters.held = b""
                yield self._chunk(stream, data)

    def _chunk(self, stream: Stream, data: bytes) -> tuple[LogChunk, LogPosition]:
        held = tuple(characters.held for characters in self._streams.values())
        chunk = LogChunk(stream=stream, data=data, attempt=self.attempt)
        return chunk, LogPosition(self.attempt, self._reader.consumed, held)
