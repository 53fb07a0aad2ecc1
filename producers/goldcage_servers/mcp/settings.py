"""What the operator fixes. No argument of any tool reaches these, but `user` and `cwd`."""

from typing import Any, Literal, Self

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
from goldcage_core.contract.session import SessionOptions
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
    timeout: float = Field(default=600, ge=0.001, le=DAY)
    """Seconds that a command may run in the foreground. The model can ask for less."""
    answer_within: float = Field(default=45, ge=0.1, le=DAY)
    """Seconds after which a call answers with what it has. Many clients give up after 60."""
    idle: float = Field(default=1800, ge=1, le=DAY)
    lifetime: float = Field(default=8 * 3600, ge=1, le=DAY)
    wait: float = Field(default=45, ge=0)
    """Seconds to wait for a sandbox."""
    reply_chars: int = Field(default=16_000, ge=1000, le=50_000)
    max_handles: int = Field(default=64, ge=1, le=1000)
    """Of one tenant at the gateways, or of one `goldcage mcp`, that are open at once."""
    handles: Literal["auto", "always", "never"] = "auto"
    """When a call needs one. With `auto`, it does in the revisions that have no connections."""
    origins: str = ""
    """Those whose pages may call /mcp, with commas between."""

    def session(self) -> dict[str, Any]:
        """The keywords of `Client.session` that the operator gave, but for `wait`."""
        given = self.model_dump(include=set(SessionOptions.model_fields), exclude_unset=True)
        return {**given, "labels": {"via": "mcp"}}

    def answer_time(self, *, has_handle: bool) -> float:
        """Gives the seconds that a call has. With no handle, a set `timeout` is the call's too."""
        given = self.model_fields_set
        waits = not has_handle and "timeout" in given and "answer_within" not in given
        return DAY if waits else self.answer_within

    def risk_under(self, policy: Policy, tenant: str) -> Risk:
        """Raises if the policy would refuse the sandbox, as for an unknown profile."""
        opening = as_action(Open.of(**self.session()))
        return policy.decide(opening, tenant=tenant, operation=True).risk

    @model_validator(mode="after")
    def _can_be_opened(self) -> Self:
        Open.of(**self.session())
        return self
