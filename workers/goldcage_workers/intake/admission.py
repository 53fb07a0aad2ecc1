"""Claims the fetched jobs for which this host has room, and makes room for a large one."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs import aside
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import NoRoom
from goldcage_core.ledger.records import Record
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.intake.consumer import Slots
from goldcage_workers.intake.headroom import Capacity
from goldcage_workers.intake.making_room import MakingRoom
from goldcage_workers.intake.shares import SHARE, Shares

log = logging.getLogger(__name__)

Room = Callable[[str, int, int], int | None]
"""From a queue, the memory promised and a number of jobs: the ceiling that each may have."""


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
        capacity: Callable[[], Capacity] | None = None,
    ) -> None:
        self._ledger, self._leases, self._slots = ledger, leases, slots
        self._worker_id, self._room, self._runtime_of = worker_id, room, runtime_of
        self._session_room, self._capacity = session_room, capacity
        # One queue at a time, so that two jobs are never promised the same memory.
        self._lock = threading.Lock()
        self._admitted: dict[str, tuple[Lease, ExitStack]] = {}
        self._making_room, self._shares = MakingRoom(), Shares()

    def instead(self, queue: str) -> list[str] | None:
        """Returns the jobs to admit in place of a fetch while room is being made, or else None."""
        with self._lock:
            if not (awaited := self._making_room.awaited()):
                return None
            room = self._room_for(queue, 1)
            fits = queue == awaited.queue and (room is None or room >= awaited.memory_mb)
            return [awaited.id] if fits else []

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
        if len(job_ids) == 1:
            self._making_room.end(job_ids[0])
        since, slots = time.monotonic(), self._slots
        limits = self._limits(queue, len(job_ids))
        claims = self._ledger.claims.claim_all(
            job_ids,
            queue=queue,
            worker=self._worker_id,
            runtime=runtime,
            lease=self._leases.seconds,
            spare=slots.size - slots.held + len(job_ids) - 1,
            sessions=self._session_room() >= len(job_ids),
            **limits,
        )
        for claim in claims:
            if isinstance(claim, Claim):
                held = ExitStack()
                held.callback(self._ended, claim.job.tenant)
                self._shares.claimed(claim.job)
                self._admitted[claim.token] = (
                    held.enter_context(self._leases.hold(claim, since)),
                    held,
                )
                tokens.append(claim.token)
        answers = list(zip(job_ids, claims, strict=True))
        for job_id, claim in answers:
            if claim == "stale" and limits.get("shares"):
                self._note_if_over_share(job_id)
        return {job_id: claim for job_id, claim in answers if isinstance(claim, NoRoom)}

    def _limits(self, queue: str, jobs: int) -> dict[str, Any]:
        """Returns what claim.lua holds each of `jobs` to."""
        room = self._room_for(queue, jobs)
        if not self._capacity:
            return {"room_mb": room}
        capacity, together = self._capacity(), jobs > 1
        whole_room = self._room_for(queue, 1) if together else room
        return {
            # They may all be of one tenant, which holds nothing yet.
            "room_mb": int(room * SHARE) if room and together else room,
            "most_memory_mb": capacity.most_memory_mb,
            "shares": self._shares.left(capacity, self._held(), whole_room),
            "together": jobs if together else None,
        }

    def _held(self) -> list[Record]:
        return [lease.claim.job for lease in (*self._leases.jobs(), *self._leases.sessions())]

    def _note_if_over_share(self, job_id: str) -> None:
        with suppress(GoldcageError, ValueError):  # It comes back by itself.
            job = self._ledger.results.unfinished(job_id)
            if job and job.aside in aside.OVER_SHARE:
                self._shares.turned_away(job, self._held())

    def _ended(self, tenant: str) -> None:
        if job_ids := self._shares.next_in_line(tenant):
            with suppress(GoldcageError):  # They come back by themselves.
                aside.recall(self._ledger.connection, job_ids)

    def _turned_away(self, queue: str, job_id: str, refusal: NoRoom) -> None:
        if not (self._leases.jobs() and self._making_room.begin(job_id, queue, refusal.memory_mb)):
            self._slots.rest(0.1)

    def _room_for(self, queue: str, jobs: int) -> int | None:
        promised = sum(lease.claim.job.memory_mb for lease in self._leases.jobs())
        return self._room(queue, promised, jobs)
