"""The `[egress]` table."""

from pathlib import Path

from pydantic import Field

from goldcage_core.config.settings import Section


class EgressSettings(Section):
    """The `[egress]` table of settings."""

    table = "egress"

    ca_file: Path | None = None
    """Certificate authorities that are trusted besides the host's own."""
    idle_timeout: float = Field(default=300, gt=0, le=86_400)
    """Seconds that either side of a connection may stall."""
