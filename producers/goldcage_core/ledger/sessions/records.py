"""Sessions: their record, and looking at, listing and ending them (scripts/_sessions.lua)."""

from typing import Any, Literal

from goldcage_core.contract.ids import ID, no_session
from goldcage_core.contract.session import SessionOptions as SessionOptions
from goldcage_core.contract.session import file_action as file_action
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError, SessionEnded
from goldcage_core.ledger.paging import Page, page
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection

FORMAT = 1
MAX_STEPS = 256
"""Unfinished steps of one session. Its end concludes them all in one script."""

LOOK_AT_STEP = 5.0
"""Seconds between a waiter's looks. The only reaper may have died with the step's worker."""

State = Literal["opening", "open", "closed", "expired", "lost"]


class SessionRecord(Stored):
    """The truth about a session. Times and spans are milliseconds, on Redis's clock."""

    version: int
    id: str
    tenant: str
    state: State
    why: str | None = None
    """What ended it, unless it was simply closed."""
    risk: Risk
    image: str
    profile: str | None = None
    memory_mb: int
    cpus: float
    disk_mb: int
    labels: dict[str, str]
    idle: int
    lifetime: int
    created: int
    opened: int | None = None
    active: int | None = None
    """When it opened, or its latest step finished."""
    ended: int | None = None
    worker: str | None = None
    runtime: str | None = None
    steps: int
    unfinished: int

    @property
    def live(self) -> bool:
        return self.ended is None

    def check(self) -> None:
        """Raises `SessionEnded` if it has."""
        if not self.live:
            raise self.ending()

    def ending(self) -> SessionEnded:
        what = "expired" if self.state == "expired" else f"was {self.state}"
        why = f": {self.why}" if self.why else ""
        mend = "; its files and variables are gone, so open a new one" if self.opened else ""
        return SessionEnded(f"session {self.id} {what}{why}{mend}", self.state, self.id)


class Sessions:
    """Given a `tenant`, each call sees only that tenant's sessions."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def get(self, session_id: str, tenant: str | None = None) -> SessionRecord:
        return self._look(session_id, tenant=tenant)

    def close(
        self, session_id: str, tenant: str | None = None, patience: float | None = None
    ) -> SessionRecord:
        """Ends it and its steps, and tells its worker. One that has ended stays as it is."""
        return self._look(session_id, tenant=tenant, ending="closed", patience=patience)

    def lose(self, session_id: str, why: str, patience: float | None = None) -> SessionRecord:
        """Its worker's word that its sandbox is gone, or is about to be."""
        return self._look(session_id, ending="lost", why=why, patience=patience)

    def page(
        self,
        *,
        tenant: str | None = None,
        state: State | Literal["live"] | None = None,
        before: str | None = None,
        limit: int = 50,
    ) -> Page[SessionRecord]:
        wanted = {"tenant": tenant, "state": state}
        names = [f"{name}:{value}" for name, value in wanted.items() if value is not None]
        indexes = [f"sessions:{name}" for name in names or ["all"]]
        return page(self._connection, SessionRecord, indexes, before, limit, sessions=True)

    def _look(self, session_id: str, **args: Any) -> SessionRecord:
        if not (isinstance(session_id, str) and ID.fullmatch(session_id)):
            raise no_session(session_id)
        (answer,) = self._connection.script("session", id=session_id, **args)
        if not answer:
            raise no_session(session_id)
        if answer["session"]["version"] > FORMAT:
            raise GoldcageError(
                f"session {session_id} was made by a newer Goldcage; upgrade this one"
            )
        return SessionRecord.model_validate(answer["session"])
