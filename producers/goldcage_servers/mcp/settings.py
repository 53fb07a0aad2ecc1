"""What the operator fixes. No argument of any tool reaches these, but `user` and `cwd`."""

from typing import Any, Self

from pydantic import Field, model_validator

from goldcage_core.config.settings import Section
from goldcage_core.contract.operation_jobs import as_action
from goldcage_core.contract.operations import Open
from goldcage_core.contract.options import (
    DAY,
    USUAL_CWD,
    USUAL_USER,
    AnyCaseRisk,
    Folder,
    Name,
    User,
)
from goldcage_core.contract.status import Risk
from goldcage_core.policy import Policy


class McpSettings(Section):
    table = "mcp"

    risk: AnyCaseRisk | None = None
    image: Name = "base"
    profile: Name | None = None
    memory_mb: int = Field(default=512, ge=16, le=1024 * 1024)
    cpus: float = Field(default=1, ge=0.1, le=32)
    disk_mb: int = Field(default=1024, ge=1, le=1024 * 1024)
    user: User = USUAL_USER
    cwd: Folder = USUAL_CWD
    """A call may name another of either. Only the policy can forbid root."""
    timeout: float = Field(default=60, ge=0.001, le=DAY)
    """Seconds that one call may run. The model can ask for less."""
    idle: float = Field(default=1800, ge=1, le=DAY)
    lifetime: float = Field(default=8 * 3600, ge=1, le=DAY)
    wait: float = Field(default=45, ge=0)
    """Seconds to wait for a sandbox. Many clients give up on a call after 60."""
    reply_chars: int = Field(default=16_000, ge=1000, le=50_000)

    def session(self) -> dict[str, Any]:
        """The keywords of `Client.session` that the operator gave, but for `wait`."""
        given = self.model_dump(exclude={"timeout", "reply_chars", "wait"}, exclude_unset=True)
        return {**given, "labels": {"via": "mcp"}}

    def risk_under(self, policy: Policy, tenant: str) -> Risk:
        """Raises if the policy would refuse the sandbox, as for an unknown profile."""
        opening = as_action(Open.of(**self.session()))
        return policy.decide(opening, tenant=tenant, operation=True).risk

    @model_validator(mode="after")
    def _can_be_opened(self) -> Self:
        Open.of(**self.session())
        return self
