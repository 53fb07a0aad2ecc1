"""Divides what may be on its way to one process among its tenants, and then among their streams."""

from collections import defaultdict

from goldcage_core.ledger.live.flow import LEAST_WINDOW, MOST_WINDOW
from goldcage_core.ledger.live.stream import Stream

BUDGET = 4 << 20
"""Bytes that a process's busy streams share as their windows. Redis holds them for a subscriber
that lags, and by default drops one that is 8 MiB behind for a minute, or ever 32 MiB."""


class Windows:
    """A stream is busy until the second tick after it was last said to be."""

    def __init__(self) -> None:
        self._busy = defaultdict[str, set[Stream]](set)
        self._lately_busy = defaultdict[str, set[Stream]](set)

    def note_busy(self, stream: Stream) -> None:
        self._busy[stream.tenant].add(stream)
        self._lately_busy[stream.tenant].add(stream)

    def tick(self) -> None:
        self._busy, self._lately_busy = self._lately_busy, defaultdict(set)

    def of(self, stream: Stream) -> int:
        if stream not in (own := self._busy.get(stream.tenant, ())):
            return LEAST_WINDOW
        return max(LEAST_WINDOW, min(MOST_WINDOW, BUDGET // len(self._busy) // len(own)))
