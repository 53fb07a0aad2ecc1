"""Bounds what one tenant holds of a worker, so that another always finds room."""

import threading
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

from goldcage_core.ledger.records import Record
from goldcage_workers.intake.headroom import USUAL_MB, Capacity
from goldcage_workers.intake.making_room import MakingRoom
from goldcage_workers.intake.promises import Holding, Promised, together
from goldcage_workers.runtimes.host.board import Board

SHARE = 7 / 8
"""Of what the other tenants leave."""
FEW_SESSIONS = 2
"""A worker with no more than these keeps none back."""
LOOK_EVERY, LOOK_WITHIN = 0.01, 60.0
"""Seconds between looks at one tenant's waiting jobs, and the longest that any goes without."""
OVERDUE = 5.0
RECALLED = 2
"""For each that ends. More than one, so that a tenant gets back to its whole share."""
MOST_POSTED = 4
"""Tenants for whose large jobs one process has its peers make room too."""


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

    def __init__(self, board: Board) -> None:
        self._board = board
        self._lock = threading.Lock()
        self._waiting: dict[str, _Waiting] = {}

    def left(
        self, capacity: Capacity, promised: Promised, room_mb: int | None
    ) -> dict[str, dict[str, object]]:
        """Returns `args.shares` of claim.lua.

        A tenant that holds nothing is bound only by the host's room.
        """
        held = promised.tenants
        with self._lock:
            for posted in filter(None, (peer.get("shares") for peer in promised.peers)):
                for tenant in held.keys() | self._waiting.keys():
                    if state := posted.get(_key(tenant)):
                        self._waiting.setdefault(tenant, _Waiting()).making_room.adopt([state])
            self._forget_the_overdue()
            self._post()
            shares, whole = {}, together(held.values())
            for tenant in held.keys() | self._waiting.keys():
                waiting = self._waiting.get(tenant)
                share = shares[tenant] = _left(
                    held.get(tenant, Holding()), whole, promised.offered_mb, capacity, room_mb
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
                self._post()

    def claimed(self, job: Record) -> None:
        with self._lock:
            if waiting := self._waiting.get(job.tenant):
                waiting.due.pop(job.id, None)
                waiting.making_room.end(job.id)
                self._post()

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

    def _post(self) -> None:
        states = ((each.making_room.state, tenant) for tenant, each in self._waiting.items())
        newest = sorted(states, key=lambda each: -each[0].changed_at)[:MOST_POSTED]
        self._board.post(shares={_key(name): state for state, name in newest if state.changed_at})

    def _forget_the_overdue(self) -> None:
        """One that did not come back was cancelled, or went to another worker."""
        long_ago = time.monotonic() - OVERDUE
        for tenant, waiting in list(self._waiting.items()):
            while waiting.due and waiting.due[first := next(iter(waiting.due))] < long_ago:
                del waiting.due[first]
            room = waiting.making_room  # Peers are given time to learn how a wait ended.
            if not (waiting.due or room.awaited() or room.state.changed_at > long_ago):
                del self._waiting[tenant]


def _key(tenant: str) -> str:
    """Names a tenant in a post, where there is little room."""
    return f"{zlib.crc32(tenant.encode()):x}"


def _left(
    own: Holding, whole: Holding, offered_mb: int, capacity: Capacity, room_mb: int | None
) -> dict[str, object]:
    own_mb, whole_mb = own.jobs_mb + own.sessions_mb, whole.jobs_mb + whole.sessions_mb
    job_mb = session_mb = _memory_left(capacity.memory_mb, own_mb, whole_mb) - offered_mb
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
        session_mb = min(session_mb, left - offered_mb)
    return {"job_mb": job_mb, "session_mb": session_mb, "sessions": sessions}


def _memory_left(all_mb: float, own_mb: int, held_mb: int) -> int:
    return int(SHARE * (all_mb - (held_mb - own_mb))) - own_mb
