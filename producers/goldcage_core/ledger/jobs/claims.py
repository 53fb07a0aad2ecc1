"""A worker's side of the ledger: what it says of itself, and its claims."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from goldcage_core.contract.tolerance import OrUnknown
from goldcage_core.errors import ConfigError, GoldcageError, Overloaded, Unavailable
from goldcage_core.ledger.content import room
from goldcage_core.ledger.content.reader import ContentReader
from goldcage_core.ledger.content.writer import Superseded as Superseded
from goldcage_core.ledger.jobs.claim import Claim, OwnImage
from goldcage_core.ledger.jobs.cohort import Cohort
from goldcage_core.ledger.records import EmptyIsList, Record, Stored
from goldcage_core.ledger.redis.arguments import ScriptCall
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds, pairs
from goldcage_core.ledger.sessions.records import SessionRecord
from goldcage_core.ledger.snapshots import records as snapshots

log = logging.getLogger(__name__)

# Where the ledger's scripts put messages for Dramatiq, and whom they address.
ACTOR = "goldcage.run"


@dataclass(frozen=True)
class NoRoom:
    """The refusal of a job that needs more memory than its worker has free."""

    memory_mb: int


Refusal = NoRoom | Literal["stale", "no_sessions"]


class WorkerInfo(Stored):
    """What a worker says of itself at each heartbeat."""

    id: str
    queue: str
    """Its risk."""
    queues: Annotated[list[str], EmptyIsList] = []
    """Those that it takes jobs from now."""
    runtime: str
    state: Annotated[Literal["ready", "draining", "broken"], OrUnknown]
    problem: str = ""
    slots: int
    busy: int = 0
    warm: int = 0
    sessions: int = 0
    most_memory_mb: int | None = None
    """The largest `memory_mb` that it could ever honour."""
    session_room: int = 0
    """How many more sessions it would take."""
    pools: Annotated[list[dict[str, Any]], EmptyIsList] = []
    """Its warm sandboxes, by shape."""
    images: Annotated[list[str], EmptyIsList] = []
    streams: bool = False
    """Whether it accepts live streams, which workers of earlier releases do not."""
    saves: bool = False
    """Whether it can save sessions, which takes a store."""
    snapshots: Annotated[list[str], EmptyIsList] = []
    """The ids of the snapshots that it has at hand."""


class Claims:
    """A worker's calls: claims, and its leaving."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def claim(self, job_id: str, **arguments: Any) -> Claim | Refusal:
        return self.claim_all([job_id], **arguments)[0]

    def claim_all(
        self,
        job_ids: Sequence[str],
        *,
        queue: str,
        worker: str,
        runtime: str,
        lease: float,
        room_mb: int | None = None,
        spare: int = 0,
        sessions: bool = True,
        **limits: object,
    ) -> list[Claim | Refusal]:
        """Claims the jobs in one round trip.

        A job that needs more than `room_mb` is put back for another worker.

        So is one that opens a session, unless `sessions`. `spare` is how many more than one the
        worker may fetch next. `limits` are those that scripts/claim.lua describes.
        """
        arguments = {
            "worker": worker,
            "queue": queue,
            "runtime": runtime,
            "lease": milliseconds(lease),
            "room_mb": room_mb,
            "spare": spare,
            "no_sessions": not sessions or None,
            **room.limits(self._connection),
            **limits,
        }
        tokens = [secrets.token_hex(8) for _ in job_ids]
        calls = [
            ({"id": job_id, "token": token, **arguments}, ())
            for job_id, token in zip(job_ids, tokens, strict=True)
        ]
        replies = self._ask(calls)
        answers = [self._claim(token, *reply) for token, reply in zip(tokens, replies, strict=True)]
        if len(claims := [each for each in answers if isinstance(each, Claim)]) > 1:
            cohort = Cohort(self._connection, len(claims))
            for claim in claims:
                claim.cohort = cohort
        return answers

    def _ask(self, calls: Sequence[ScriptCall]) -> list[list[Any]]:
        """Gives the replies to the claims. One that Redis refuses costs only its own job."""
        try:
            # A claim that is given up may still land, and cost its job a try when its lease ends.
            return self._connection.scripts("claim", calls)
        except (Unavailable, Overloaded, ConfigError):  # No job is the cause.
            raise
        except GoldcageError as error:
            if len(calls) > 1:  # Some may have landed, and their tokens find those again.
                return [reply for call in calls for reply in self._ask([call])]
            log.warning(
                "cannot claim a job", extra={"job_id": calls[0][0]["id"], "cause": str(error)}
            )
            return [[{"outcome": "stale"}]]

    def _claim(self, token: str, answer: Any, inputs: Sequence[bytes] = ()) -> Claim | Refusal:
        if answer["outcome"] == "no_room":
            return NoRoom(answer["memory_mb"])
        if answer["outcome"] != "claimed":
            return "no_sessions" if answer["outcome"] == "no_sessions" else "stale"
        try:
            job = Record.model_validate(answer["job"])
            snapshot = snapshots.read(answer["snapshot"]) if answer.get("snapshot") else None
            session = answer.get("session") and SessionRecord.model_validate(answer["session"])
        except (ValueError, GoldcageError):
            # Its lease will run out. The jobs claimed with it must not suffer.
            log.warning("cannot read a job's record", extra={"job_id": answer["job"]["id"]})
            return "stale"
        content_reader = ContentReader(
            self._connection, job.id, "in", pairs(inputs), job.stored_inputs
        )
        own = OwnImage.model_validate(answer["own"]) if "own" in answer else None
        logged = answer.get("log_length", 0)
        return Claim(self._connection, job, token, content_reader, own, snapshot, session, logged)

    def leave(self, worker: WorkerInfo) -> None:
        self._connection.script("leave", id=worker.id, patience=0)
