"""Decides for how long smaller jobs are held back for one that does not fit."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from goldcage_workers.runtimes.host.board import Board

MAKE_ROOM = 5.0
"""Seconds that others are held back for a job that does not fit. It doubles when that fails."""
MAKE_ROOM_AT_MOST = 600.0
THEN_CARRY_ON = 3
"""How many times as long the smaller jobs then get, so that they are not starved in turn."""
HEEDED_FOR = 1.0
"""Seconds for which peers hold back on one post, so that a frozen process stops nobody."""


class Awaited(NamedTuple):
    """A job that did not fit, for which room is being made."""

    id: str
    queue: str
    memory_mb: int
    until: float


class State(NamedTuple):
    """All that a `MakingRoom` knows. Of those that a host's processes post, the newest holds."""

    changed_at: float
    patience: float
    carry_on_until: float
    awaited: Awaited | None


class MakingRoom:
    """Awaits one job at a time, on a whole host or in a tenant's share of it."""

    def __init__(self) -> None:
        self.state = State(0, MAKE_ROOM, 0, None)

    def adopt(self, posted: Iterable[Sequence[Any]]) -> None:
        """Goes on from a peer's state if that is newer, or each would take a turn of its own."""
        for changed_at, patience, carry_on_until, awaited in posted:
            if changed_at > self.state.changed_at:
                self.state = State(
                    changed_at, patience, carry_on_until, awaited and Awaited(*awaited)
                )

    def awaited(self) -> Awaited | None:
        _, patience, _, awaited = self.state
        if awaited and time.monotonic() >= awaited.until:
            carry_on_until = awaited.until + THEN_CARRY_ON * patience
            self.state = State(
                awaited.until, min(2 * patience, MAKE_ROOM_AT_MOST), carry_on_until, None
            )
        return self.state.awaited

    def begin(self, job_id: str, queue: str, memory_mb: int) -> bool:
        """Awaits the job, unless it is another's turn, and says whether it does."""
        if self.awaited() or (now := time.monotonic()) < self.state.carry_on_until:
            return False
        awaited = Awaited(job_id, queue, memory_mb, now + self.state.patience)
        self.state = self.state._replace(changed_at=now, awaited=awaited)
        return True

    def end(self, job_id: str) -> None:
        if self.state.awaited and self.state.awaited.id == job_id:
            self.state = State(time.monotonic(), MAKE_ROOM, 0, None)


class MakingRoomOnHost(MakingRoom):
    """Holds back all of a host's processes, for as long as this one keeps looking for the room."""

    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board
        self._heeded_until = 0.0

    def awaited(self) -> Awaited | None:
        if not (awaited := super().awaited()):
            self._heeded_until = 0
        elif self._heeded_until - time.monotonic() < HEEDED_FOR / 2:
            self._heeded_until = time.monotonic() + HEEDED_FOR
        # Only this process claims the job, so peers are not told which it is.
        self._board.post(awaiting=self._heeded_until, making_room=(*self.state[:3], None))
        return awaited

    def by_a_peer(self) -> bool:
        """Says whether another process awaits a job."""
        return any(peer.get("awaiting", 0) > time.monotonic() for peer in self._board.peers())

    def begin(self, job_id: str, queue: str, memory_mb: int) -> bool:
        if self.awaited() or self.by_a_peer():
            return False
        self.adopt(peer["making_room"] for peer in self._board.peers() if "making_room" in peer)
        return super().begin(job_id, queue, memory_mb) and bool(self.awaited())

    def end(self, job_id: str) -> None:
        super().end(job_id)
        self.awaited()
