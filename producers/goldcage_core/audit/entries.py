"""What the log says of a job. It has no field for a script, a file, a label or an output."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.result import EgressDecision, Usage
from goldcage_core.contract.status import Risk, Status


class AuditEntry(BaseModel):
    """One event of the audit log."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    event: Literal[
        "began",
        "egress",
        "ended",
        "dropped",
        "sent_up",
        "session_ended",
        "port",
        "carried",
        "session_left",
    ]
    job_id: str
    attempt: int
    tenant: str
    digest: str
    """Of the action."""
    input_bytes: int = 0
    kind: str
    risk: Risk
    reasons: tuple[str, ...] = ()
    policy: str = ""
    """The digest of the policy that decided."""
    profile: str | None = None
    tools: tuple[str, ...] | None = None
    user: str | None = None
    """Unless it was the usual one."""
    image: str | None = None
    image_digest: str | None = None
    runtime: str | None = None
    shared_kernel: bool = False
    trace_id: str = ""
    status: Status | None = None
    exit_code: int | None = None
    denial: str | None = None
    egress: tuple[EgressDecision, ...] = ()
    session: str | None = None
    op: str | None = None
    snapshot: str | None = None
    """The id of the snapshot that the job started from, or took."""
    resumes: bool = False
    """Whether the job opens a paused session again, so that `snapshot` is its saved state."""
    memory_lost: str | None = None
    """Why a session was restored with its files alone."""
    carried: bool = False
    """Whether the job began on another worker, or in the snapshot's session."""
    port: int | None = None
    via: str | None = None
    """Who asked for the port: `client`, `key:ID`, `url`, or `url:ID` with its maker's key."""
    session_state: str | None = None
    reason: str | None = None
    """Why a session ended or an ending was dropped, in our own words."""
    usage: Usage | None = None


class LedgerEntry(BaseModel):
    """An event that no worker saw, and that waited in Redis for one to write it.

    It is `refused`, `uploaded`, `published`, `deleted`, `unreported`, `omitted`, the
    `session_ended` of a paused session, or one of a later release.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    event: str
    at: datetime
    """When it happened, on Redis's clock."""
    serial: int
    """With `at`, it tells an event that two workers wrote from two events."""
    tenant: str
    job_id: str | None = None
    attempt: int | None = None
    session: str | None = None
    session_state: str | None = None
    risk: str | None = None
    refusal: str | None = None
    reason: str | None = None
    of: str | None = None
    count: int | None = None
    """How many events of the kind `of` were omitted."""
    usage: Usage | None = None
