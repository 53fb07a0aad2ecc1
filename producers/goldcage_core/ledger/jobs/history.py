"""The queues' recent past, for charts. Every reaper samples; one sample in each period counts."""

import time
from typing import Literal

from goldcage_core.contract.status import Risk
from goldcage_core.ledger.jobs.admin import Admin
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection

VERSION = 1

Span = Literal["10m", "1h", "24h"]
SPANS: dict[Span, tuple[int, int]] = {"10m": (5, 120), "1h": (30, 120), "24h": (600, 144)}
"""Each span's seconds between points, and how many points it keeps."""
EVERY = min(step for step, _ in SPANS.values())


class Reading(Stored):
    """One risk over one period. The first three are the highest that were sampled."""

    queued: int = 0
    running: int = 0
    oldest_wait: float = 0
    succeeded: int = 0
    unsuccessful: int = 0
    p50: float | None = None
    """Seconds from falling due to the final result, to within a tenth."""
    p95: float | None = None


class Point(Stored):
    """Every risk's reading for one period."""

    at: int
    """The period's end, in milliseconds on Redis's clock."""
    seconds: float
    """Its length, which is longer than usual if nobody was there to sample."""
    risks: dict[Risk, Reading]


class History:
    """Samples the queues, and reads the samples back."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._admin = Admin(connection)
        self._period = -1

    def sample_if_due(self) -> None:
        period = int(time.time() // EVERY)
        if period != self._period:
            self._period = period
            self.sample()

    def sample(self) -> None:
        gauges = {"queued", "running", "oldest_wait"}
        queues = self._admin.overview(patience=0).queues
        self._connection.script(
            "sample",
            version=VERSION,
            spans=list(SPANS.values()),
            risks={queue.risk: queue.model_dump(include=gauges) for queue in queues},
            patience=0,
        )

    def points(self, span: Span) -> list[Point]:
        """Reads a span's points, oldest first."""
        name = self._connection.key("history", f"v{VERSION}", str(SPANS[span][0]))
        stored = self._connection.call(lambda redis: redis.lrange(name, 0, -1))
        return [Point.model_validate_json(each) for each in stored]

    def now(self) -> int:
        """Reads Redis's clock, in milliseconds."""
        seconds, microseconds = self._connection.call(lambda redis: redis.time())
        return seconds * 1000 + microseconds // 1000
