"""What the policy allows a tenant: its quotas, and where its webhooks may go."""

from typing import Annotated

from pydantic import AfterValidator, Field

from goldcage_core.contract.options import check_name
from goldcage_core.policy.profiles import Hosts
from goldcage_core.policy.tables import Table, Whole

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
    webhooks: Hosts | None = None

    def over(self, usual: "Allowance") -> "Allowance":
        return usual.model_copy(update={name: each for name, each in self if each is not None})
