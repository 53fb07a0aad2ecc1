"""What the policy allows a tenant: its quotas, and where its webhooks may go."""

from typing import Annotated

from pydantic import AfterValidator, Field

from goldcage_core.contract.options import DAY, check_name
from goldcage_core.errors import InvalidAction
from goldcage_core.policy.profiles import Hosts
from goldcage_core.policy.tables import Number, Table, Whole

EVERY = "*"

TenantName = Annotated[
    str, AfterValidator(lambda name: name if name == EVERY else check_name(name))
]


class Allowance(Table):
    """A tenant's quotas, and the hosts that its webhooks may go to.

    What a tenant's table leaves out comes from the table `*`.
    """

    max_jobs: Whole | None = Field(default=None, ge=1, le=10**9)
    """Unfinished at once, steps included."""
    max_sessions: Whole | None = Field(default=None, ge=0, le=10**9)
    """Opening or open at once."""
    max_stored_mb: Whole | None = Field(default=None, ge=1, le=10**9)
    """Its jobs and uploads together, in Redis and in the store."""
    max_keep: Number | None = Field(default=None, ge=1, le=365 * DAY)
    """The most seconds for which it may keep a result or an upload."""
    webhooks: Hosts | None = None

    def check_keep(self, keep: float) -> None:
        """Raises `InvalidAction` if a `keep` that was asked for is too long."""
        if self.max_keep and keep > self.max_keep:
            problem = f"the policy allows {self.max_keep:.10g} at most, not {keep:.10g}"
            raise InvalidAction(f"{problem}; ask for less", field="keep", ceiling=self.max_keep)

    def over(self, usual: "Allowance") -> "Allowance":
        return usual.model_copy(update={name: each for name, each in self if each is not None})
