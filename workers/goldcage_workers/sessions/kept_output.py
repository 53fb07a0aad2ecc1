"""The one copy of a process's output that its followers share: its head, and its recent part."""

from dataclasses import dataclass
from typing import NamedTuple

from goldcage_core.contract.attach import MAX_DATA, Output
from goldcage_core.contract.options import MIB
from goldcage_core.contract.result import STREAMS, Stream

HEAD = MIB // 2
"""Bytes at the start that are never dropped."""
SMALL = 4096
"""Writes are joined into pieces of up to this size."""
_OVERHEAD = 384
"""What Python spends on a piece besides its data, so that tiny pieces are bounded too."""


class _Piece(NamedTuple):
    output: Output
    cost: int
    """Of all output up to its end."""


@dataclass
class Cursor:
    """A reader's place."""

    reached: dict[Stream, int]
    piece: int = 0
    """The number of the first piece that may hold more for it."""
    cost: int = 0
    """Of all output that it has passed."""


class KeptOutput:
    """Numbered pieces, in the order that they were written. A cost is in bytes of memory."""

    def __init__(self) -> None:
        self.counts: dict[Stream, int] = dict.fromkeys(STREAMS, 0)
        self.cost = 0
        """Of all that was ever added."""
        self.oldest = 0
        """The number of the first piece that is kept after the head."""
        self._pieces: dict[int, _Piece] = {}
        self._in_head = self._added = self._cost_before_oldest = 0
        self._dropped_to = dict(self.counts)

    @property
    def recent(self) -> int:
        """The cost of what is kept after the head."""
        return self.cost - self._cost_before_oldest

    def add(self, stream: Stream, data: bytes) -> None:
        for at in range(0, len(data), MAX_DATA):
            in_head = self.cost < HEAD
            self._add(stream, data[at : at + MAX_DATA])
            if in_head:
                self._in_head = self.oldest = self._added
                self._cost_before_oldest = self.cost

    def parts(self) -> tuple[list[Output], dict[Stream, int] | None, list[Output]]:
        """Gives the head, the end of the gap if there is one, and the recent part."""
        head = [self._pieces[number].output for number in range(self._in_head)]
        recent = [self._pieces[number].output for number in range(self.oldest, self._added)]
        if self.oldest == self._in_head:
            return head, None, recent
        starts = {each.stream: each.offset for each in reversed(recent)}
        return head, self.counts | starts, recent

    def skip_to(self, counts: dict[Stream, int]) -> None:
        """Ends the head with a gap. Nothing may be kept after the head yet."""
        self._in_head = self._added
        self.oldest = self._added = self._added + 1
        self.cost = self._cost_before_oldest = max(self.cost, HEAD) + _OVERHEAD
        self.counts, self._dropped_to = dict(counts), dict(counts)

    def drop_oldest(self) -> None:
        output, self._cost_before_oldest = self._pieces.pop(self.oldest)
        self._dropped_to[output.stream] = _end(output)
        self.oldest += 1

    def read(self, cursor: Cursor, most: int) -> list[Output]:
        """Moves past all that the cursor has reached, and past about `most` more, which it gives.

        An empty piece marks a gap's end.
        """
        found: list[Output] = []
        while cursor.cost < self.cost:
            if self._in_head <= cursor.piece < self.oldest:
                gaps = [Output(stream, at, b"") for stream, at in self._dropped_to.items()]
                outputs, cost, after = gaps, self._cost_before_oldest, self.oldest
            else:
                output, cost = self._pieces[cursor.piece]
                # The last piece may yet grow.
                outputs, after = [output], min(cursor.piece + 1, self._added - 1)
            new = [each for each in outputs if _end(each) > cursor.reached[each.stream]]
            if new and most <= 0:
                break
            for each in new:
                at = max(cursor.reached[each.stream], each.offset)
                found.append(Output(each.stream, at, each.data[at - each.offset :]))
                cursor.reached[each.stream] = _end(each)
                most -= _end(each) - at + _OVERHEAD
            cursor.piece, cursor.cost = after, cost
        return found

    def _add(self, stream: Stream, data: bytes) -> None:
        offset = self.counts[stream]
        self.counts[stream] += len(data)
        self.cost += len(data)
        last = self._pieces.get(self._added - 1)
        if last and last.output.stream == stream and len(last.output.data) + len(data) <= SMALL:
            offset, data = last.output.offset, last.output.data + data
        else:
            self.cost += _OVERHEAD
            self._added += 1
        self._pieces[self._added - 1] = _Piece(Output(stream, offset, data), self.cost)


def _end(output: Output) -> int:
    return output.offset + len(output.data)
