"""A session's record, and the calls that look at, list and end sessions (_sessions.lua)."""

from typing import Annotated, Any, Literal

from pydantic import model_validator

from goldcage_core.contract.ids import is_id, no_session
from goldcage_core.contract.operations import Start
from goldcage_core.contract.options import USUAL_CWD, USUAL_PROCESSES, USUAL_USER
from goldcage_core.contract.processes import ProcessInfo
from goldcage_core.contract.result import Usage
from goldcage_core.contract.session import checked_deadline
from goldcage_core.contract.session_info import SessionInfo, SessionState
from goldcage_core.contract.times import moment, moment_if
from goldcage_core.contract.tolerance import OrUnknown, ReportedRisk
from goldcage_core.errors import GoldcageError, SessionEnded
from goldcage_core.ledger.paging import Page, page
from goldcage_core.ledger.records import Record, Stored, Used
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds

FORMAT = 1
MAX_STEPS = 256
"""Unfinished steps of one session. Its end concludes them all in one script."""

LOOK_AT_STEP = 5.0
"""Seconds between a waiter's looks. The only reaper may have died with the step's worker."""


class SessionRecord(Stored):
    """The truth about a session. Times and spans are milliseconds, on Redis's clock."""

    version: int
    id: str
    tenant: str
    state: Annotated[SessionState, OrUnknown]
    why: str | None = None
    """What ended it, unless it was simply closed."""
    risk: ReportedRisk
    image: str
    profile: str | None = None
    memory_mb: int
    cpus: float
    disk_mb: int
    max_processes: int = USUAL_PROCESSES
    user: str = USUAL_USER
    cwd: str = USUAL_CWD
    labels: dict[str, str]
    idle: int
    lifetime: int
    created: int
    opened: int | None = None
    active: int | None = None
    """When it opened, or was last in use."""
    ended: int | None = None
    worker: str | None = None
    runtime: str | None = None
    steps: int
    unfinished: int
    used: Used | None = None
    paused: bool = False
    """Whether it is open and no worker holds it."""
    resuming: bool = False
    """Whether it is paused and waits for a worker."""
    postponed: str | None = None
    """Why the last worker that tried could not resume it."""
    paused_for: int = 0
    """The length of its pauses so far, for which its lifetime stood still."""
    holder: str | None = None
    """The resume whose attempt holds it, or held it last."""
    durable: bool = False
    on_idle: str = "expire"
    deadline: int | None = None
    """The span that was last given."""
    deadline_at: int | None = None
    on_deadline: str = "expire"
    snapshot: str | None = None
    """The id of the snapshot that it was opened from."""
    saved: str | None = None
    """The id of its saved state."""
    memory_lost: str | None = None
    recoveries: int = 0
    moves: int = 0

    @model_validator(mode="before")
    @classmethod
    def _as_it_is(cls, stored: Any) -> Any:
        """Undoes what the record says only for earlier releases' scripts (_sessions.lua)."""
        if not isinstance(stored, dict):
            return stored
        return stored | stored.get("given", {}) | ({"worker": None} if stored.get("paused") else {})

    @property
    def live(self) -> bool:
        return self.ended is None

    @property
    def usage(self) -> Usage:
        """Its time and memory, and what its processes used while no step ran."""
        return self.used.usage() if self.used else Usage()

    def info(self) -> SessionInfo:
        """Gives the session as callers see it."""
        times = {
            f"{name}_at": moment_if(getattr(self, name))
            for name in ("created", "opened", "active", "ended")
        }
        if self.deadline_at and self.opened:
            end = self.opened + self.paused_for + self.lifetime
            times["deadline_at"] = moment(min(self.deadline_at, end))
        seconds = {"idle": self.idle / 1000, "lifetime": self.lifetime / 1000}
        seconds |= {} if self.deadline is None else {"deadline": self.deadline / 1000}
        others = {"reason": self.why, "usage": self.usage}
        return SessionInfo.model_validate(vars(self) | times | seconds | others)

    def ending(self) -> SessionEnded:
        """Makes the error for a call that came after the session's end."""
        return self.info().ending()


class Sessions:
    """Looks at, lists and ends sessions. Given a `tenant`, a call sees only that tenant's."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def get(self, session_id: str, tenant: str | None = None) -> SessionRecord:
        return self._look(session_id, tenant=tenant)

    def close(
        self, session_id: str, tenant: str | None = None, patience: float | None = None
    ) -> SessionRecord:
        """Ends it and its steps, and tells its worker. One that has ended stays as it is."""
        return self._look(session_id, tenant=tenant, close=True, patience=patience)

    def lose(
        self,
        session_id: str,
        why: str,
        patience: float | None = None,
        used: Used | None = None,
        *,
        token: str | None = None,
        final: bool = False,
    ) -> SessionRecord:
        """Takes its holder's word that its sandbox is gone or is about to be.

        A durable session goes back to its saved state, unless that is `final`, and any other ends
        as lost. Nothing happens if `token` is a former holder's. `used` is the holder's last
        totals, which count even if the session has ended already.
        """
        terms: dict[str, Any] = {"lost": why, "token": token, "final": final or None}
        return self._look(session_id, used=used and used.totals(), patience=patience, **terms)

    def release(
        self,
        session_id: str,
        token: str,
        *,
        saved: str,
        resume: bool = False,
        used: Used | None = None,
        patience: float | None = None,
    ) -> SessionRecord:
        """Commits the pending snapshot `saved` as its state, and pauses it.

        Its jobs that have begun are carried, and the others go back to wait. With `resume` it is
        moving, and waits for no call. If `saved` has lapsed, this is as `lose`.
        """
        terms = {"token": token, "saved": saved, "resume": resume or None, "patience": patience}
        return self._look(
            session_id, "release", used=used and used.totals(), replicated=True, **terms
        )

    def resume(self, session_id: str, tenant: str | None = None) -> SessionRecord:
        """Has it resume if it is paused, and does not wait for that."""
        return self._look(session_id, tenant=tenant, resume=True)

    def set_deadline(
        self, session_id: str, seconds: float, tenant: str | None = None
    ) -> SessionRecord:
        """Moves its deadline to `seconds` from now, or from when it next runs."""
        deadline = milliseconds(checked_deadline(seconds))
        return self._look(session_id, tenant=tenant, deadline=deadline, replicated=True)

    def processes(self, session_id: str, tenant: str | None = None) -> list[ProcessInfo]:
        """Lists its running processes, oldest first. A session that has ended has none."""
        if not is_id(session_id):
            raise no_session(session_id)
        answer, *records = self._connection.script("processes", id=session_id, tenant=tenant)
        if not answer:
            raise no_session(session_id)
        return [
            ProcessInfo(
                id=job.id,
                session=session_id,
                pid=job.pid,
                kind=job.kind,
                tty=job.terminal is not None,
                labels=job.labels,
                started_at=moment(began),
            )
            for job in map(Record.model_validate_json, records[0])
            if job.op == Start.name and job.pid and not job.finished
            if (began := next((each.began for each in job.attempts if each.began), None))
        ]

    def page(
        self,
        *,
        tenant: str | None = None,
        state: SessionState | Literal["live", "paused"] | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> Page[SessionRecord]:
        wanted = {"tenant": tenant, "state": state}
        names = [f"{name}:{value}" for name, value in wanted.items() if value is not None]
        indexes = [f"sessions:{name}" for name in names or ["all"]]
        return page(self._connection, SessionRecord, indexes, before, limit, sessions=True)

    def _look(self, session_id: str, script: str = "session", **args: Any) -> SessionRecord:
        if not is_id(session_id):
            raise no_session(session_id)
        (answer,) = self._connection.script(script, id=session_id, **args)
        if not answer:
            raise no_session(session_id)
        if answer["session"]["version"] > FORMAT:
            raise GoldcageError(
                f"session {session_id} was made by a newer Goldcage; upgrade this one"
            )
        return SessionRecord.model_validate(answer["session"])
