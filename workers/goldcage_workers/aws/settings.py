"""The `[aws]` table of settings, and the names that the code shares with the template."""

from typing import ClassVar

from pydantic import Field

from goldcage_core.config.settings import Section
from goldcage_core.contract.status import Risk

JOINING_HOOK = "joining"
LEAVING_HOOK = "leaving"


class AwsSettings(Section):
    """The `[aws]` table of settings."""

    table: ClassVar[str] = "aws"

    fleet: str | None = Field(default=None, pattern=r"^[A-Za-z][A-Za-z0-9-]{0,127}$")
    """The stack's name."""
    poll: float = Field(default=5, ge=0.05, le=10)
    """Seconds between looks for a notice. The other intervals are multiples of it."""

    def group(self, risk: Risk) -> str:
        return f"{self.fleet}-{risk.value}"
