"""A session as callers and operators see it, the same over HTTP and on the command line."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.options import USUAL_CWD, USUAL_PROCESSES, USUAL_USER
from goldcage_core.contract.result import Usage
from goldcage_core.contract.tolerance import OrUnknown, ReportedRisk
from goldcage_core.errors import SessionEnded

SessionState = Literal["opening", "open", "closed", "expired", "lost"]


class SessionInfo(BaseModel):
    """A session's options, state and times. It has ended if it has an `ended_at`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    state: Annotated[SessionState, OrUnknown]
    reason: str | None
    """Why it ended."""
    tenant: str
    risk: ReportedRisk
    image: str
    profile: str | None
    memory_mb: int
    cpus: float
    disk_mb: int
    max_processes: int = USUAL_PROCESSES
    user: str = USUAL_USER
    cwd: str = USUAL_CWD
    """With `user`, what a step has unless it gives its own."""
    labels: dict[str, str]
    idle: float
    lifetime: float
    worker: str | None
    runtime: str | None
    steps: int
    unfinished: int
    """Steps that are queued or running."""
    created_at: datetime
    opened_at: datetime | None
    active_at: datetime | None
    ended_at: datetime | None
    usage: Usage = Usage()
    """Its time and memory, and what its processes used while no step ran."""
    paused: bool = False
    """Whether it is open and no worker holds it. Any call resumes it."""
    resuming: bool = False
    """Whether it is paused and waits for a worker."""
    postponed: str | None = None
    """Why the last worker that tried could not resume it."""
    durable: bool = False
    on_idle: str = "expire"
    deadline: float | None = None
    """The seconds that it was last given."""
    deadline_at: datetime | None = None
    """When its deadline comes, or its lifetime ends if that is sooner. A pause puts it off."""
    on_deadline: str = "expire"
    snapshot: str | None = None
    """The id of the snapshot that it was opened from."""
    saved: str | None = None
    """The id of its saved state."""
    memory_lost: str | None = None
    """Why it once opened with its files alone, and without its processes and variables."""
    recoveries: int = 0
    """How often it has gone back to its saved state, as a durable session does."""
    moves: int = 0
    """How often a worker that was leaving has handed it on."""

    def ending(self) -> SessionEnded:
        """Makes the error for a call that came after the session's end."""
        what = "expired" if self.state == "expired" else f"was {self.state}"
        why = f": {self.reason}" if self.reason else ""
        mend = "; its files and variables are gone, so open a new one" if self.opened_at else ""
        summary = f"session {self.id} {what}{why}"
        return SessionEnded(summary + mend, self.state, self.id, summary=summary)

    def check(self) -> None:
        """Raises `SessionEnded` if the session has ended."""
        if self.ended_at:
            raise self.ending()
