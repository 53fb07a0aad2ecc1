"""One end of a reliable byte stream over messages that may be lost or repeated. It does no I/O.

Every segment says how far its sender has written, received and will accept. So any later segment
reveals a loss, and the receiver asks for the rest again. Nothing is sent twice on a guess, which
would add to the backlog of a peer that is merely slow.
"""

from typing import NamedTuple

CHUNK = 256 << 10
"""The most bytes in one segment."""
LEAST_WINDOW, MOST_WINDOW = 16 << 10, 1 << 20
"""Bytes that may be on their way to one end, or wait there for its reader."""
KEEP_ALIVE = 3
"""Ticks between the segments of an end that has nothing to say."""


class Segment(NamedTuple):
    """A piece of one direction, and news of the other. A direction's end takes up one offset."""

    offset: int
    received: int
    limit: int
    """The offset up to which its sender accepts bytes. It may fall."""
    data: bytes | bytearray | memoryview = b""
    last: bool = False
    """Whether the direction ends after `data`."""
    again: bool = False
    """Asks for all that follows `received`."""


class Flow:
    """Its owner sends what gathers in `outbox`, and passes on what gathers in `arrived`."""

    def __init__(self) -> None:
        self.outbox: list[Segment] = []
        self.arrived = bytearray()
        self.window = LEAST_WINDOW
        self.wrote_all = self.received_all = False
        self.silence = 0
        """Ticks since the other end was heard."""
        self._unconfirmed = bytearray()
        self._written = self._confirmed = self._received = self._taken = 0
        self._limit = self._told_limit = LEAST_WINDOW
        self._told_received = self._quiet = 0
        self._asked = False

    @property
    def room(self) -> int:
        """How many bytes `write` may be given now."""
        return 0 if self.wrote_all else max(0, min(CHUNK, self._limit - self._written))

    @property
    def confirmed(self) -> bool:
        """Whether the other end has all that was written."""
        return self._confirmed == self._written

    def write(self, data: bytes) -> None:
        self._unconfirmed += data
        self._emit(self._written, data)
        self._written += len(data)

    def write_end(self) -> None:
        self._emit(self._written, last=True)
        self._written += 1
        self.wrote_all = True

    def take(self, count: int) -> None:
        """Drops the first bytes of `arrived`, which makes room for more."""
        del self.arrived[:count]
        self._taken += count
        # Less rides on the next segment, so a keystroke costs no message but its echo.
        if self._taken + self.window - self._told_limit >= self.window // 4:
            self.report()

    def receive(self, segment: Segment) -> None:
        self.silence, self._limit = 0, segment.limit
        if self._confirmed < segment.received <= self._written:
            del self._unconfirmed[: segment.received - self._confirmed]
            self._confirmed = segment.received
        if segment.again:
            self._asked = False  # Our own request may have been lost with the rest.
            self._resend()
        if segment.offset <= self._received:
            self._accept(segment)
        elif not self._asked:
            self.report(again=True)

    def report(self, *, again: bool = False) -> None:
        """Tells the other end how things stand. Use `again` when segments may have been lost."""
        self._asked |= again
        self._emit(self._written, again=again)

    def tick(self) -> None:
        self.silence += 1
        self._quiet += 1
        self._asked = False
        told = self._told_received, self._told_limit
        news = told != (self._received, self._taken + self.window)
        if news or not self.confirmed or self._quiet >= KEEP_ALIVE:
            self.report()

    def _accept(self, segment: Segment) -> None:
        end = segment.offset + len(segment.data)
        if self.received_all or not self._received <= end <= self._taken + MOST_WINDOW:
            return
        if end > self._received:
            self.arrived += segment.data[self._received - segment.offset :]
            self._received, self._asked = end, False
        if segment.last:
            self._received += 1
            self.received_all = True
            self.report()

    def _resend(self) -> None:
        for at in range(0, len(self._unconfirmed), CHUNK):
            self._emit(self._confirmed + at, self._unconfirmed[at : at + CHUNK])
        if self.wrote_all and not self.confirmed:
            self._emit(self._written - 1, last=True)
        else:
            self.report()

    def _emit(
        self, offset: int, data: bytes | bytearray = b"", last: bool = False, again: bool = False
    ) -> None:
        self._told_received, self._told_limit = self._received, self._taken + self.window
        self._quiet = 0
        self.outbox.append(Segment(offset, self._received, self._told_limit, data, last, again))
