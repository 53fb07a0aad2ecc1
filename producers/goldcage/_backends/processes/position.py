"""How far a reader has come in a process's output, whichever source it came from."""

from collections.abc import Iterator, Mapping

from goldcage_core.contract.characters import WholeCharacters
from goldcage_core.contract.result import STREAMS, Cut, LogChunk, Stream

Counts = tuple[int, int]
"""Bytes of stdout, and of stderr."""

_CONTINUATIONS = bytes(range(0x80, 0xC0))


class Position:
    """Makes chunks of whole characters, in which no byte comes twice and each gap is counted."""

    def __init__(self, since: Counts, attempt: int = 1) -> None:
        self.begin(since, attempt)

    def begin(self, since: Counts, attempt: int) -> None:
        self.attempt = attempt
        self._given = dict(zip(STREAMS, since, strict=True))
        self._received = dict(self._given)
        self._characters = {stream: WholeCharacters() for stream in STREAMS}
        self._logged = dict.fromkeys(STREAMS, 0)
        self._orphans = dict.fromkeys(STREAMS, 0)

    @property
    def counts(self) -> Counts:
        """Where a new stream should start."""
        return self._received["stdout"], self._received["stderr"]

    def reached(self, counts: Counts) -> bool:
        return all(ours >= theirs for ours, theirs in zip(self.counts, counts, strict=True))

    def accept(self, stream: Stream, offset: int, data: bytes) -> Iterator[LogChunk]:
        """Takes the bytes at `offset` in a stream. A character that a gap cuts goes with it."""
        characters, end = self._characters[stream], offset + len(data)
        if end <= (received := self._received[stream]):
            return
        if offset > received:
            characters.held, self._orphans[stream] = b"", 3
        else:
            data = data[received - offset :]
        if most := self._orphans[stream]:
            orphans = len(data[:most]) - len(data[:most].lstrip(_CONTINUATIONS))
            data = data[orphans:]
            self._orphans[stream] = 0 if data else most - orphans
        self._received[stream] = end
        whole = characters.feed(data)
        if (until := end - len(characters.held)) > self._given[stream]:
            yield self._chunk(stream, whole, until)

    def accept_logged(self, logged: LogChunk, cuts: Mapping[str, Cut]) -> Iterator[LogChunk]:
        """Takes the next chunk of the finished job's log, which holds all but its `cuts`."""
        stream, data = logged.stream, logged.data
        at, cut = self._logged[stream], cuts.get(stream)
        self._logged[stream] += len(data)
        head = max(0, cut.offset - at) if cut else len(data)
        if data[:head]:
            yield from self.accept(stream, at, data[:head])
        if cut and data[head:]:
            yield from self.accept(stream, at + head + cut.size, data[head:])

    def finish(self, cuts: Mapping[str, Cut]) -> Iterator[LogChunk]:
        """Gives the characters that were never finished, and a gap that nothing followed."""
        for stream, characters in self._characters.items():
            if cut := cuts.get(stream):
                yield from self.accept(stream, cut.offset + cut.size, b"")
            if characters.held:
                held, characters.held = characters.held, b""
                yield self._chunk(stream, held, self._received[stream])

    def _chunk(self, stream: Stream, data: bytes, end: int) -> LogChunk:
        offset = end - len(data)
        dropped, self._given[stream] = offset - self._given[stream], end
        return LogChunk(
            stream=stream, data=data, attempt=self.attempt, offset=offset, dropped=dropped
        )
