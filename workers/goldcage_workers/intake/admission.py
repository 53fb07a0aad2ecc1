"""Claims the fetched jobs for which this host has room, and makes room for a large one."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs import aside
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import NoRoom
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.intake.headroom import USUAL_MB, Capacity
from goldcage_workers.intake.making_room import MakingRoomOnHost
from goldcage_workers.intake.promises import Promised, Promises
from goldcage_workers.intake.shares import SHARE, Shares
from goldcage_workers.intake.slots import Slots
from goldcage_workers.runtimes.host.board import Board

log = logging.getLogger(__name__)

RECENT = 0.25
"""Seconds for which a reading of the peers' promises serves to size an offer."""

Room = Callable[[str, Promised, int], int | None]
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
        promises: Promises | None = None,
    ) -> None:
        self._ledger, self._leases, self._slots = ledger, leases, slots
        self._worker_id, self._room, self._runtime_of = worker_id, room, runtime_of
        self._session_room, self._capacity = session_room, capacity
        # One queue at a time, so that two jobs are never promised the same memory.
        self._lock = threading.Lock()
        self._admitted: dict[str, tuple[Lease, ExitStack]] = {}
        self._unfinished: set[str] = set()
        self._promises = promises or Promises(leases, Board())
        board = self._promises.board
        self._making_room, self._shares = MakingRoomOnHost(board), Shares(board)

    def instead(self, queue: str) -> list[str] | None:
        """Returns the jobs to admit in place of a fetch while room is being made, or else None."""
        with self._lock:
            if not (awaited := self._making_room.awaited()):
                return [] if self._making_room.by_a_peer() else None
            room = self._room(queue, self._promises.read(), 1)
            fits = queue == awaited.queue and (room is None or room >= awaited.memory_mb)
            return [awaited.id] if fits else []

    def admit(self, queue: str, job_ids: list[str]) -> list[str]:
        """Claims the jobs that fit, and gives their tokens. The reaper has the rest."""
        tokens: list[str] = []
        try:
            with self._lock:
                sizes = dict.fromkeys(job_ids, 0)
                # Any of them may open a session, so with room for only some they go singly.
                if len(job_ids) > 1 and not 0 < self._session_room() < len(job_ids):
                    sizes = self._claim(queue, job_ids, tokens)
                # Too large for an equal share, it may still fit.
                for job_id, memory_mb in sizes.items():
                    self._claim_alone(queue, job_id, memory_mb, tokens)
        except GoldcageError as error:
            log.warning("jobs let go", extra={"job_ids": job_ids, "cause": str(error)})
        return tokens

    def take(self, token: str) -> tuple[Lease, ExitStack]:
        """Returns an admitted job's lease, and what lets it go."""
        return self._admitted.pop(token)

    def _claim_alone(self, queue: str, job_id: str, memory_mb: int, tokens: list[str]) -> None:
        """`memory_mb` is 0 until a refusal has told it."""
        if (awaited := self._making_room.awaited()) and awaited.id == job_id:
            memory_mb = awaited.memory_mb
        if not (needed := self._claim(queue, [job_id], tokens, memory_mb).get(job_id)):
            return
        promised = self._promises.read()
        room = self._room(queue, promised, 1)
        if not memory_mb and (room is None or room >= needed):  # It was offered too little.
            self._claim_alone(queue, job_id, needed, tokens)
        elif not (promised.jobs_mb and self._making_room.begin(job_id, queue, needed)):
            self._slots.rest(0.1)

    def _claim(
        self, queue: str, job_ids: list[str], tokens: list[str], memory_mb: int = 0
    ) -> dict[str, int]:
        """Returns the memory that each job needs, of those that found no room."""
        if not (runtime := self._runtime_of(queue)):
            return {}
        with self._offer(queue, len(job_ids), memory_mb) as limits:
            return self._claim_within(limits, queue, runtime, job_ids, tokens)

    def _claim_within(
        self,
        limits: dict[str, Any],
        queue: str,
        runtime: str,
        job_ids: list[str],
        tokens: list[str],
    ) -> dict[str, int]:
        if len(job_ids) == 1:
            self._making_room.end(job_ids[0])
        since = time.monotonic()
        claims = self._ledger.claims.claim_all(
            job_ids,
            queue=queue,
            worker=self._worker_id,
            runtime=runtime,
            lease=self._leases.seconds,
            spare=max(0, self._slots.size - len(self._unfinished) - 1),
            sessions=self._session_room() >= len(job_ids),
            **limits,
        )
        for claim in claims:
            if isinstance(claim, Claim):
                held = ExitStack()
                held.callback(self._ended, claim.job.tenant)
                held.callback(self._unfinished.discard, claim.token)
                if not claim.job.opens_session:  # Its lease outlasts its use of a slot.
                    self._unfinished.add(claim.token)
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
        return {job_id: each.memory_mb for job_id, each in answers if isinstance(each, NoRoom)}

    @contextmanager
    def _offer(self, queue: str, jobs: int, memory_mb: int) -> Iterator[dict[str, Any]]:
        """Gives what claim.lua holds each of `jobs` to, and keeps peers from that memory.

        Jobs of unknown size are offered only a part of the room, so that peers can claim meanwhile.
        """
        if not self._capacity:
            yield {"room_mb": self._room(queue, self._promises.read(), jobs)}
            return
        capacity, together = self._capacity(), jobs > 1
        if not memory_mb:
            promised = self._promises.read(RECENT)
            room = self._room(queue, promised, jobs)
            room = capacity.most_memory_mb if room is None else room
            memory_mb = max(USUAL_MB, room // (2 + 2 * len(promised.peers)))
        with self._promises.offering(memory_mb * jobs) as posted:
            promised = self._promises.read()
            whole_room = room = self._room(queue, promised, 1)
            # These jobs, and those that peers are claiming, may all be of one new tenant.
            if together or promised.offered_mb:
                each = (self._room(queue, promised, jobs) or 0) * SHARE
                room = max(0, int(each - promised.offered_mb * (1 - SHARE) / jobs))
            yield {
                "room_mb": min(memory_mb, memory_mb if room is None else room) if posted else 0,
                "most_memory_mb": capacity.most_memory_mb,
                "shares": self._shares.left(capacity, promised, whole_room),
                "together": jobs if together else None,
            }

    def _note_if_over_share(self, job_id: str) -> None:
        with suppress(GoldcageError, ValueError):  # It comes back by itself.
            job = self._ledger.results.unfinished(job_id)
            if job and job.aside in aside.OVER_SHARE:
                self._shares.turned_away(job, self._promises.read(RECENT).tenants)

    def _ended(self, tenant: str) -> None:
        self._promises.job_ended()
        if job_ids := self._shares.next_in_line(tenant):
            with suppress(GoldcageError):  # They come back by themselves.
                aside.recall(self._ledger.connection, job_ids)
