"""One worker's heartbeat, which says only what has changed since the last."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from goldcage_core.ledger.content.archiver import place_of
from goldcage_core.ledger.jobs.claim import Verdict
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.messages import Messages
from goldcage_core.ledger.jobs.queues import steps_queue
from goldcage_core.ledger.records import Used
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

SAY_AGAIN = 60.0
"""Seconds after which a worker says all of itself again, as a failover can lose a write."""


@dataclass(frozen=True)
class Answer:
    """What the ledger says to a heartbeat."""

    verdicts: dict[str, Verdict]
    """By token."""
    on_duty: bool
    new_to_ledger: bool
    """Whether the ledger may have judged, until now, that no worker has its queues and size."""
    workers: int = 1
    """In the whole fleet."""


class Heartbeat:
    """Renews one worker's leases, and keeps the ledger's picture of it true."""

    def __init__(self, connection: RedisConnection, messages: Messages) -> None:
        self._connection, self._messages = connection, messages
        self._said: WorkerInfo | None = None
        self._say_again = self._lapses = 0.0

    def beat(
        self,
        worker: WorkerInfo,
        claims: Mapping[str, str],
        *,
        lease: float,
        used: Mapping[str, Used] | None = None,
        in_use: Collection[str] = (),
        fit: bool = True,
    ) -> Answer:
        """Renews the leases of `claims` (token to job id).

        `used` has their running totals, by token, which count even if this worker then dies.
        `in_use` has the tokens of sessions that are not idle, though they may have no step.
        `fit` says whether the fleet's duties may be left to this worker.
        """
        sent, steps = time.monotonic(), steps_queue(worker.queue, worker.id)
        said = self._said if sent < self._say_again else None
        self._said = None  # Until it is answered, nobody knows what the ledger has.
        while True:
            try:
                (answer,) = self._connection.script(
                    "heartbeat",
                    *(() if worker == said else (worker.model_dump_json(),)),
                    id=worker.id,
                    queues=worker.queues,
                    steps=steps,
                    claims=claims,
                    used={token: each.totals() for token, each in (used or {}).items()},
                    in_use=dict.fromkeys(in_use, True),
                    lease=milliseconds(lease),
                    place=place_of(self._connection),
                    fit=fit,
                    patience=0,
                )
            except Exception:
                self._messages.doubt([*worker.queues, steps], time.monotonic())
                raise
            if not answer.get("forgotten"):
                break
            said = None
        # Had its wait been heard, no message would lie there.
        self._messages.doubt(answer.get("unfetched", ()), sent)
        same = said and (said.queues, said.most_memory_mb) == (worker.queues, worker.most_memory_mb)
        new_to_ledger = not same or time.monotonic() >= self._lapses
        if not said:
            self._say_again = sent + SAY_AGAIN
        self._said, self._lapses = worker, sent + lease
        return Answer(answer["standing"], answer["on_duty"], new_to_ledger, answer["workers"])
