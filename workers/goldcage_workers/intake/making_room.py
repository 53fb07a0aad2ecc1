"""Decides for how long smaller jobs are held back for one that does not fit."""

import time
from dataclasses import dataclass

MAKE_ROOM = 5.0
"""Seconds that others are held back for a job that does not fit. It doubles when that fails."""
MAKE_ROOM_AT_MOST = 600.0
THEN_CARRY_ON = 3
"""How many times as long the smaller jobs then get, so that they are not starved in turn."""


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
