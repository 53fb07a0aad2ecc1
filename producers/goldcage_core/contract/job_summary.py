"""A job without its content, the same on the command line, over HTTP and in the console."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.action import Kind
from goldcage_core.contract.status import Risk, Status
from goldcage_core.contract.tolerance import OrUnknown

WebhookState = Annotated[Literal["pending", "delivered", "failed"], OrUnknown]

_CONFIG = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)


class Webhook(BaseModel):
    """How the delivery of a job's webhook stands. Its URL is left out, as it may hold a token."""

    model_config = _CONFIG

    state: WebhookState
    tries: int
    at: datetime | None
    error: str | None


class JobSummary(BaseModel):
    """A job as it is listed, without its code, its output or its files."""

    model_config = _CONFIG

    id: str
    job_id: str
    """The same as `id`, under the name that results and webhooks give it."""
    status: Status
    dead: bool
    """Whether it is a dead letter."""
    risk: Risk
    kind: Annotated[Kind, OrUnknown]
    op: str | None
    """What a session's job does in place of running an action, or `start` for a process."""
    pid: int | None = None
    """A process's, in its sandbox, once it has begun."""
    tty: bool = False
    """Whether it is a process with a terminal."""
    session: str | None
    tenant: str
    key: str | None
    labels: dict[str, str]
    attempts: int
    exit_code: int | None
    error: str | None
    webhook: Webhook | None
    parent: str | None
    """The job that was retried to make this one."""
    child: str | None
    """The job that was made by retrying this one."""
    created_at: datetime
    finished_at: datetime | None
    expires_at: datetime | None
    """When its `keep` runs out."""
