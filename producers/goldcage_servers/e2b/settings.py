"""The `[e2b]` table: what the operator fixes for sandboxes that E2B's SDKs create."""

from typing import Any, Self

from pydantic import Field, model_validator

from goldcage_core.config.settings import Section
from goldcage_core.contract.operations import Open
from goldcage_core.contract.options import DAY, AnyCaseRisk, Name


class E2bSettings(Section):
    """What is left out is as for any session."""

    table = "e2b"

    profile: Name | None = None
    """That of sandboxes and builds. It is all that asking for the internet grants."""
    offline_profile: Name | None = None
    """That of sandboxes that give the network up. It is needed if `profile` also sets limits."""
    risk: AnyCaseRisk | None = None
    memory_mb: int | None = None
    cpus: float | None = None
    disk_mb: int | None = None
    durable: bool = False
    base_image: Name | None = None
    """The template `base`. Unsaid, it is `coding` if the fleet has that image."""
    interpreter_image: Name | None = None
    """The template `code-interpreter-v1`. Unsaid, it is `data` if the fleet has that image."""
    cell_timeout: float = Field(default=3600, ge=0.001, le=DAY)
    """Seconds that `run_code` may take. The SDKs tell us nothing of their own timeout."""

    def shape(self) -> dict[str, Any]:
        return self.model_dump(include={"memory_mb", "cpus", "disk_mb"}, exclude_none=True)

    @model_validator(mode="after")
    def _can_be_opened(self) -> Self:
        Open.of(**self.shape())
        return self
