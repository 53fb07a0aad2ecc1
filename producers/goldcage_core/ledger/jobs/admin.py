"""An operator's side of the ledger: look at jobs and queues, and steer them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypedDict, Unpack

from goldcage_core.contract import tolerance
from goldcage_core.contract.ids import checked, not_found
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.paging import Page, every, page
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis import advice
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.stubs import Stub

PAGE = 100
"""Jobs that one script cancels."""


class Filters(TypedDict, total=False):
    """What a listed job must match."""

    status: Status | None
    risk: Risk | None
    tenant: str | None
    session: str | None
    """Its steps, and the job that opened it."""
    labels: Sequence[str]
    """Each is `name` or `name=value`."""
    dead: bool


class QueueStanding(Stored):
    """How one risk's queue stands."""

    risk: Risk
    queued: int
    """Jobs that are due and not running, those of dead workers included."""
    delayed: int
    running: int
    """Jobs that run, and open sessions. Steps count neither here nor as queued."""
    sessions: int = 0
    steps: int = 0
    """Those of sessions that are unfinished."""
    oldest_wait: float
    paused: bool
    totals: dict[Status, int]
    """Final results since Redis was empty."""


@dataclass(frozen=True)
class Overview:
    """How the whole fleet's queues stand."""

    queues: list[QueueStanding]
    dead_letters: int


class Admin:
    """Lists, cancels and deletes jobs, and reads and pauses queues."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def page(
        self, *, before: str | None = None, limit: int = 50, **wanted: Unpack[Filters]
    ) -> Page[Stub]:
        """Reads a page of the jobs that match all of `wanted`, newest first."""
        labels, dead = wanted.pop("labels", ()), wanted.pop("dead", False)
        # An empty tenant matches nothing. It must never mean all of them.
        indexes = [f"{name}:{value}" for name, value in wanted.items() if value is not None]
        indexes += [f"label:{label}" for label in labels] + ["dead"] * dead
        return page(self._connection, Stub, indexes or ["all"], before, limit)

    def jobs(self, **wanted: Unpack[Filters]) -> Iterator[Stub]:
        """Gives all the jobs that match, a page at a time."""
        return every(self.page, **wanted)

    def cancel(self, job_id: str) -> Status:
        """Asks the job to stop, and gives its state: still `running` until its worker has."""
        states, finished = self._connection.script("cancel", ids=[checked(job_id)])
        if not states:
            raise not_found(job_id)
        return tolerance.status(states[job_id], finished=bool(finished))

    def cancel_all(self, job_ids: Sequence[str], patience: float | None = None) -> None:
        rest = iter(job_ids)
        while some := list(islice(rest, PAGE)):
            self._connection.script("cancel", ids=some, patience=patience)

    def delete(self, job_id: str) -> None:
        """Removes a finished job, its content and its key."""
        (answer,) = self._connection.script("delete", id=checked(job_id))
        if (state := answer.get("state")) is None:
            raise not_found(job_id)
        if not answer["finished"]:
            raise GoldcageError(f"job {job_id} is {state}; cancel it first")

    def overview(self, patience: float | None = None) -> Overview:
        (answer,) = self._connection.script("queues", risks=list(Risk), patience=patience)
        flat = list(answer["totals"])
        totals = dict(zip(flat[::2], flat[1::2], strict=True))
        queues = [
            QueueStanding(
                risk=risk,
                totals={end: totals.get(f"{risk}:{end}", 0) for end in Status if end.final},
                **answer["queues"][risk],
            )
            for risk in Risk
        ]
        return Overview(queues, answer["dead"])

    def workers(self, patience: float | None = None) -> list[WorkerInfo]:
        _, said = self._connection.script("workers", patience=patience)
        return sorted(map(WorkerInfo.model_validate_json, said), key=lambda worker: worker.id)

    def images(self) -> set[str]:
        """Lists the images that an action may name: any that a worker has ever had."""
        names = self._connection.call(lambda redis: redis.smembers(self._connection.key("images")))
        return {"base", *(name.decode() for name in names if isinstance(name, bytes))}

    def announce_image(self, name: str) -> None:
        """Lets actions name an image before the workers that have it have noticed."""
        self._connection.call(lambda redis: redis.sadd(self._connection.key("images"), name))

    def pause(self, risk: Risk, paused: bool = True) -> None:
        self._connection.script("pause", risk=risk, paused=paused)

    def warnings(self) -> list[str]:
        """Says what in Redis's settings could lose an accepted job. Raises if it cannot serve."""
        return advice.warnings(self._connection)
