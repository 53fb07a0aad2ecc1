"""Bounds what one tenant holds of a worker, so that another always finds room."""

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from goldcage_core.ledger.records import Record
from goldcage_workers.intake.headroom import USUAL_MB, Capacity
from goldcage_workers.intake.making_room import MakingRoom
from goldcage_workers.intake.promises import Holding, together

SHARE = 7 / 8
"""Of what the other tenants leave."""
FEW_SESSIONS = 2
"""A worker with no more than these keeps none back."""
LOOK_EVERY, LOOK_WITHIN = 0.01, 60.0
"""Seconds between looks at one tenant's waiting jobs, and the longest that any goes without."""
OVERDUE = 5.0
RECALLED = 2
"""For each that ends. More than one, so that a tenant gets back to its whole share."""


@dataclass
class _Waiting:
    """One tenant's jobs that stepped aside for its share."""

    due: dict[str, float] = field(default_factory=dict)
    """When each comes back by itself, in the order in which they left."""
    making_room: MakingRoom = field(default_factory=MakingRoom)

    @property
    def wait(self) -> float:
        return min(len(self.due) * LOOK_EVERY, LOOK_WITHIN)


class Shares:
    """Works out what each tenant may still take, and remembers the jobs that wait for more."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[str, _Waiting] = {}

    def left(
        self, capacity: Capacity, held: Mapping[str, Holding], room_mb: int | None
    ) -> dict[str, dict[str, object]]:
        """Returns `args.shares` of claim.lua, given what each tenant has `held`.

        A tenant that holds nothing is bound only by the worker's room.
        """
        with self._lock:
            self._forget_the_overdue()
            shares, whole = {}, together(held.values())
            for tenant in held.keys() | self._waiting.keys():
                waiting = self._waiting.get(tenant)
                share = shares[tenant] = _left(
                    held.get(tenant, Holding()), whole, capacity, room_mb
                )
                if waiting:
                    share["wait"] = round(waiting.wait * 1000)
                    if awaited := waiting.making_room.awaited():
                        share["awaited"] = awaited.id
            return shares

    def turned_away(self, job: Record, held: Mapping[str, Holding]) -> None:
        with self._lock:
            waiting = self._waiting.setdefault(job.tenant, _Waiting())
            due = time.monotonic() + waiting.wait
            waiting.due.pop(job.id, None)
            waiting.due[job.id] = due
            # Only jobs end soon enough to be worth waiting for.
            if held.get(job.tenant, Holding()).jobs_mb and job.aside == "memory_share":
                waiting.making_room.begin(job.id, job.queue, job.memory_mb)

    def claimed(self, job: Record) -> None:
        with self._lock:
            if waiting := self._waiting.get(job.tenant):
                waiting.due.pop(job.id, None)
                waiting.making_room.end(job.id)

    def next_in_line(self, tenant: str) -> list[str]:
        """Names the jobs to call back, now that one of the tenant's has ended."""
        with self._lock:
            if not (waiting := self._waiting.get(tenant)):
                return []
            job_ids = list(islice(waiting.due, RECALLED))
            for job_id in job_ids:
                del waiting.due[job_id]
            awaited = waiting.making_room.awaited()
            return [awaited.id, *job_ids] if awaited else job_ids

    def _forget_the_overdue(self) -> None:
        """One that did not come back was cancelled, or went to another worker."""
        long_ago = time.monotonic() - OVERDUE
        for tenant, waiting in list(self._waiting.items()):
            while waiting.due and waiting.due[first := next(iter(waiting.due))] < long_ago:
                del waiting.due[first]
            if not (waiting.due or waiting.making_room.awaited()):
                del self._waiting[tenant]


def _left(
    own: Holding, whole: Holding, capacity: Capacity, room_mb: int | None
) -> dict[str, object]:
    own_mb, whole_mb = own.jobs_mb + own.sessions_mb, whole.jobs_mb + whole.sessions_mb
    job_mb = session_mb = _memory_left(capacity.memory_mb, own_mb, whole_mb)
    if not own_mb:
        job_mb = session_mb = max(job_mb, capacity.most_memory_mb)
    elif not own.jobs_mb:  # Or its idle sessions could stop its jobs for good.
        job_mb = max(job_mb, USUAL_MB)
    elif room_mb:  # It has had a turn, so nobody else is held back to make it room.
        job_mb, session_mb = min(job_mb, room_mb), min(session_mb, room_mb)

    sessions = capacity.sessions
    if own.sessions and sessions > FEW_SESSIONS:
        sessions -= whole.sessions - own.sessions
        sessions -= max(1, int(sessions * (1 - SHARE))) + own.sessions
    if own.sessions_mb and capacity.sessions > FEW_SESSIONS:
        left = _memory_left(capacity.sessions_mb, own.sessions_mb, whole.sessions_mb)
        session_mb = min(session_mb, left)
    return {"job_mb": job_mb, "session_mb": session_mb, "sessions": sessions}


def _memory_left(all_mb: float, own_mb: int, held_mb: int) -> int:
    return int(SHARE * (all_mb - (held_mb - own_mb))) - own_mb
