"""Decides for how long smaller jobs are held back for one that does not fit."""

import time
from dataclasses import dataclass

from goldcage_workers.runtimes.host.board import Board

MAKE_ROOM = 5.0
"""Seconds that others are held back for a job that does not fit. It doubles when that fails."""
MAKE_ROOM_AT_MOST = 600.0
THEN_CARRY_ON = 3
"""How many times as long the smaller jobs then get, so that they are not starved in turn."""
HEEDED_FOR = 1.0
"""Seconds for which peers hold back on one post, so that a frozen process stops nobody."""


@dataclass(frozen=True)
class Awaited:
    """A job that did not fit, for which room is being made."""

    id: str
    queue: str
    memory_mb: int
    until: float


class MakingRoom:
    """Awaits one job at a time, in a whole worker or in a tenant's share of it."""

    def __init__(self) -> None:
        self._awaited: Awaited | None = None
        self._patience, self._carry_on_until = MAKE_ROOM, 0.0

    def awaited(self) -> Awaited | None:
        if self._awaited and (now := time.monotonic()) >= self._awaited.until:
            self._awaited, self._carry_on_until = None, now + THEN_CARRY_ON * self._patience
            self._patience = min(2 * self._patience, MAKE_ROOM_AT_MOST)
        return self._awaited

    def begin(self, job_id: str, queue: str, memory_mb: int) -> bool:
        """Awaits the job, unless it is another's turn, and says whether it does."""
        if self.awaited() or (now := time.monotonic()) < self._carry_on_until:
            return False
        self._awaited = Awaited(job_id, queue, memory_mb, now + self._patience)
        return True

    def end(self, job_id: str) -> None:
        if self._awaited and self._awaited.id == job_id:
            self._awaited, self._patience = None, MAKE_ROOM


class MakingRoomOnHost(MakingRoom):
    """Makes room together with this process's peers, whose jobs hold the same memory."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board
        self._changed_at = self._heeded_until = 0.0

    def awaited(self) -> Awaited | None:
        before, now = self._awaited, time.monotonic()
        if not (awaited := super().awaited()):
            if before:
                self._post_outcome()
        elif self._heeded_until - now < HEEDED_FOR / 2:
            self._heeded_until = now + HEEDED_FOR
            self._board.post(awaiting=self._heeded_until)
        return awaited

    def by_a_peer(self) -> bool:
        """Says whether another process awaits a job."""
        return any(peer.get("awaiting", 0) > time.monotonic() for peer in self._board.peers())

    def begin(self, job_id: str, queue: str, memory_mb: int) -> bool:
        if self.awaited() or self.by_a_peer():
            return False
        # The host has one patience, or its processes would hold small jobs back by turns.
        own = [self._changed_at, self._patience, self._carry_on_until]
        outcomes = [peer["made_room"] for peer in self._board.peers() if "made_room" in peer]
        self._changed_at, self._patience, self._carry_on_until = max([own, *outcomes])
        return super().begin(job_id, queue, memory_mb) and bool(self.awaited())

    def end(self, job_id: str) -> None:
        if self._awaited and self._awaited.id == job_id:
            super().end(job_id)
            self._post_outcome()

    def _post_outcome(self) -> None:
        self._changed_at, self._heeded_until = time.monotonic(), 0
        outcome = [self._changed_at, self._patience, self._carry_on_until]
        self._board.post(awaiting=0, made_room=outcome)
