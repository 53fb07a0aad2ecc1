"""Claims the fetched jobs for which this host has room, and makes room for a large one."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claims import Claim, NoRoom
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.intake.consumer import Slots

log = logging.getLogger(__name__)

MAKE_ROOM = 5.0
"""Seconds that nothing else is taken for a job that does not fit. It doubles when that fails."""
MAKE_ROOM_AT_MOST = 600.0
THEN_CARRY_ON = 3
"""How many times as long the smaller jobs then get, so that they are not starved in turn."""

Room = Callable[[str, int, int], int | None]
"""From a queue, the memory promised and a number of jobs: the ceiling that each may have."""


@dataclass(frozen=True)
class _Awaited:
    """A job that did not fit, for which room is being made."""

    queue: str
    job_id: str
    memory_mb: int
    until: float


class Admission:
    """Decides which fetched jobs this worker claims, and holds their leases until they run."""

    def __init__(
        self,
        ledger: Ledger,
        leases: Leases,
        slots: Slots,
        *,
        worker_id: str,
        room: Room,
        runtime_of: Callable[[str], str | None],
        session_room: Callable[[], int] = lambda: 0,
    ) -> None:
        self._ledger, self._leases, self._slots = ledger, leases, slots
        self._worker_id, self._room, self._runtime_of = worker_id, room, runtime_of
        self._session_room = session_room
        # One queue at a time, so that two jobs are never promised the same memory.
        self._lock = threading.Lock()
        self._admitted: dict[str, tuple[Lease, ExitStack]] = {}
        self._awaited: _Awaited | None = None
        self._patience, self._carry_on_until = MAKE_ROOM, 0.0

    def instead(self, queue: str) -> list[str] | None:
        """Returns the jobs to admit in place of a fetch while room is being made, or else None."""
        with self._lock:
            awaited, now = self._awaited, time.monotonic()
            if awaited is None:
                return None
            if now >= awaited.until:
                self._awaited, self._carry_on_until = None, now + THEN_CARRY_ON * self._patience
                self._patience = min(2 * self._patience, MAKE_ROOM_AT_MOST)
                return None
            room = self._room_for(queue, 1)
            fits = queue == awaited.queue and (room is None or room >= awaited.memory_mb)
            return [awaited.job_id] if fits else []

    def admit(self, queue: str, job_ids: list[str]) -> list[str]:
        """Claims the jobs that fit, and gives their tokens. The reaper has the rest."""
        tokens: list[str] = []
        try:
            with self._lock:
                # Any of them may open a session, so with room for only some they go singly.
                if len(job_ids) > 1 and not 0 < self._session_room() < len(job_ids):
                    job_ids = list(self._claim(queue, job_ids, tokens))
                for job_id in job_ids:  # Too large for an equal share, it may still fit.
                    for refusal in self._claim(queue, [job_id], tokens).values():
                        self._turned_away(queue, job_id, refusal)
        except GoldcageError as error:
            log.warning("jobs let go", extra={"job_ids": job_ids, "cause": str(error)})
        return tokens

    def take(self, token: str) -> tuple[Lease, ExitStack]:
        """Returns an admitted job's lease, and what lets it go."""
        return self._admitted.pop(token)

    def _claim(self, queue: str, job_ids: list[str], tokens: list[str]) -> dict[str, NoRoom]:
        if not (runtime := self._runtime_of(queue)):
            return {}
        if self._awaited and job_ids == [self._awaited.job_id]:
            self._awaited, self._patience = None, MAKE_ROOM
        since, slots = time.monotonic(), self._slots
        claims = self._ledger.claims.claim_all(
            job_ids,
            queue=queue,
            worker=self._worker_id,
            runtime=runtime,
            lease=self._leases.seconds,
            room_mb=self._room_for(queue, len(job_ids)),
            spare=slots.size - slots.held + len(job_ids) - 1,
            sessions=self._session_room() >= len(job_ids),
        )
        for claim in claims:
            if isinstance(claim, Claim):
                held = ExitStack()
                self._admitted[claim.token] = (
                    held.enter_context(self._leases.hold(claim, since)),
                    held,
                )
                tokens.append(claim.token)
        answers = zip(job_ids, claims, strict=True)
        return {job_id: claim for job_id, claim in answers if isinstance(claim, NoRoom)}

    def _turned_away(self, queue: str, job_id: str, refusal: NoRoom) -> None:
        now = time.monotonic()
        if self._awaited is None and now >= self._carry_on_until and self._leases.jobs():
            self._awaited = _Awaited(queue, job_id, refusal.memory_mb, now + self._patience)
        else:
            self._slots.rest(0.1)

    def _room_for(self, queue: str, jobs: int) -> int | None:
        promised = sum(lease.claim.job.memory_mb for lease in self._leases.jobs())
        return self._room(queue, promised, jobs)
