"""Reads a command's output from a cursor, which the model carries so that no server has to."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

import anyio

from goldcage import AsyncJob, AsyncProcess
from goldcage_core.contract.result import STREAMS, LogChunk, Result, Stream
from goldcage_core.errors import GoldcageError

CURSOR = r"^([0-9]{1,15}:[0-9]{1,15})?$"
"""The bytes of stdout and of stderr that have been read."""
LAST_LOOK = 3.0
"""Seconds past a call's time for which each part of its answer may wait for the fleet."""


@dataclass
class Output:
    """What a command wrote after a cursor."""

    ends: dict[Stream, int]
    data: dict[Stream, bytearray] = field(
        default_factory=lambda: {stream: bytearray() for stream in STREAMS}
    )
    skipped: int = 0
    """Bytes that were no longer kept."""

    @classmethod
    def after(cls, cursor: str) -> "Output":
        return cls(dict(zip(STREAMS, map(int, (cursor or "0:0").split(":")), strict=True)))

    @property
    def cursor(self) -> str:
        return ":".join(str(self.ends[stream]) for stream in STREAMS)

    @property
    def texts(self) -> dict[str, str]:
        return {stream: data.decode(errors="replace") for stream, data in self.data.items()}

    def add(self, stream: Stream, offset: int, data: bytes) -> None:
        """Takes the part that is new of `data`, which lies at `offset` in its stream."""
        end = self.ends[stream]
        self.skipped += max(0, offset - end)
        self.data[stream] += data[max(0, end - offset) :]
        self.ends[stream] = max(end, offset + len(data))

    def add_result(self, result: Result) -> None:
        for stream in STREAMS:
            data, cut = getattr(result, stream), result.cuts.get(stream)
            self.add(stream, 0, data[: cut and cut.offset])
            if cut:
                self.add(stream, cut.offset + cut.size, data[cut.offset :])

    async def add_so_far(self, job: AsyncJob) -> None:
        """Takes as much as can be read at once. The cursor stays before the rest."""
        read = dict.fromkeys(STREAMS, 0)
        with anyio.move_on_after(LAST_LOOK), suppress(GoldcageError):
            async with aclosing(self._logs(job)) as chunks:
                async for chunk in chunks:
                    offset = read[chunk.stream] if chunk.offset is None else chunk.offset
                    self.add(chunk.stream, offset, chunk.data)
                    read[chunk.stream] += len(chunk.data)

    def _logs(self, job: AsyncJob) -> AsyncGenerator[LogChunk, None]:
        if isinstance(job, AsyncProcess):
            return job.logs(since=(self.ends["stdout"], self.ends["stderr"]))
        return job.logs()
