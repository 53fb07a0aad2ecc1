"""Recovers what dead workers and dropped replies left. Any number of reapers is safe."""

import logging
import threading
from collections import Counter

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.archiver import place_of
from goldcage_core.ledger.jobs.history import History
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

log = logging.getLogger(__name__)

INTERVAL = 0.5
"""Seconds between rounds. The ledger takes three times as long a silence for an outage."""
ROUND = 50
"""Jobs that one script handles, so that Redis is never blocked for long."""
CLAIM_WITHIN = 5.0
"""Seconds after which a message that was fetched and never claimed is sent again."""
ANSWER_WITHIN = 0.25
"""The same for a message that was handed to a waiting worker, which may be frozen or cut off."""
IMAGE_WITHIN = 120.0
"""Seconds that a job waits for its image while the workers of its risk all lack it."""


class Reaper:
    """Acts on lapsed leases, lost messages and deadlines as they fall due."""

    def __init__(self, connection: RedisConnection, worker_id: str | None = None) -> None:
        """A worker's reaper keeps that worker's turn on duty."""
        self._connection, self._worker_id = connection, worker_id
        self._history = History(connection)
        self.problem: str | None = None

    def reap(
        self, stop: threading.Event | None = None, claim_within: float = CLAIM_WITHIN
    ) -> Counter[str]:
        """Does all that is due, and counts it."""
        counts: Counter[str] = Counter()
        while True:
            (answer,) = self._connection.script(
                "reap",
                worker=self._worker_id,
                place=place_of(self._connection),
                limit=ROUND,
                claim_within=milliseconds(claim_within),
                answer_within=milliseconds(min(ANSWER_WITHIN, claim_within)),
                image_within=milliseconds(IMAGE_WITHIN),
                max_tries=self._connection.settings.max_tries,
                max_memory=self._connection.settings.max_redis_memory,
                patience=0,
            )
            counts.update(answer["counts"])
            if not answer["more"] or (stop and stop.is_set()):
                return counts

    def run(self, stop: threading.Event) -> None:
        while not stop.wait(INTERVAL):
            try:
                counts = self.reap(stop)
                self._history.sample_if_due()
            except GoldcageError as error:
                if not self.problem:
                    log.warning("cannot reap", extra={"cause": str(error)})
                self.problem = str(error)
                continue
            self.problem = None
            if counts["leases"] or counts["messages"]:
                log.warning("recovered", extra=dict(counts))
