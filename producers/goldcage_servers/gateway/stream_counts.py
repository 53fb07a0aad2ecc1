"""The live streams that a gateway holds: how many each account has, and how to break them all."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from goldcage_core.errors import QuotaExceeded
from goldcage_core.stream_socket import StreamSocket

STOPPING = "this gateway is stopping; open the stream again"


class StreamCounts:
    """Holds accounts to the setting `max_streams`. It belongs to the event loop's thread."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._counts: Counter[str] = Counter()
        self._open: set[StreamSocket] = set()
        self._stopping = False

    @contextmanager
    def counted(self, account: str) -> Iterator[None]:
        """Counts a stream as open, or raises if the account has too many."""
        if self._counts[account] >= self._most:
            raise QuotaExceeded(
                f"a tenant may have {self._most:,} streams open at one gateway; close some"
            )
        self._counts[account] += 1
        try:
            yield
        finally:
            self._counts[account] -= 1

    @contextmanager
    def held(self, stream: StreamSocket) -> Iterator[None]:
        """Breaks the stream if the gateway stops meanwhile."""
        self._open.add(stream)
        try:
            if self._stopping:
                stream.cut(STOPPING)
            yield
        finally:
            self._open.discard(stream)

    def stop(self) -> None:
        self._stopping = True
        for stream in list(self._open):
            stream.cut(STOPPING)
