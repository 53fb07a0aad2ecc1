"""A session as callers and operators see it, the same over HTTP and on the command line."""

from datetime import datetime
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.status import Risk
from goldcage_core.contract.times import moment
from goldcage_core.ledger.sessions.records import SessionRecord

SessionState = Literal["opening", "open", "closed", "expired", "lost"]


class SessionInfo(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    state: SessionState
    reason: str | None
    """Why it ended."""
    tenant: str
    risk: Risk
    image: str
    profile: str | None
    memory_mb: int
    cpus: float
    disk_mb: int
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

    @classmethod
    def of(cls, record: SessionRecord) -> Self:
        same = {name: getattr(record, name) for name in cls.model_fields if hasattr(record, name)}
        times = {
            f"{name}_at": moment(at) if (at := getattr(record, name)) else None
            for name in ("created", "opened", "active", "ended")
        }
        seconds = {"idle": record.idle / 1000, "lifetime": record.lifetime / 1000}
        return cls.model_validate(same | times | seconds | {"reason": record.why})
