"""What the operator fixes for `/run_code`."""

from pydantic import Field

from goldcage_core.config.settings import Section
from goldcage_core.contract.options import DAY, MAX_OUTPUT_BYTES, MIB, AnyCaseRisk, Name


class RunCodeSettings(Section):
    table = "run_code"

    python_image: Name | None = None
    bash_image: Name | None = None
    """By default the profile's, or else `base`."""
    cpp_image: Name = "coding"
    nodejs_image: Name = "coding"
    profile: Name | None = None
    risk: AnyCaseRisk | None = None
    memory_mb: int = Field(default=1024, ge=16, le=1024 * 1024)
    """For a request that sets no limit, and the least for a compiler."""
    max_output: int = Field(default=16 * MIB, ge=MIB, le=MAX_OUTPUT_BYTES)
    """The most bytes of output that an answer holds, and the most of files."""
    keep: float = Field(default=300, ge=10, le=365 * DAY)
    """Seconds for which a job is kept. Training makes far too many to keep for a day."""
    answer_within: float = Field(default=45, ge=0.1, le=DAY)
    """Seconds after which a caller is sent round again, before a proxy would drop it."""

    def image(self, language: str) -> str | None:
        name: str | None = getattr(self, f"{language}_image")
        return name
