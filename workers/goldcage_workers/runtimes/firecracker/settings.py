"""The `[firecracker]` table of the settings."""

from typing import ClassVar

from pydantic import Field

from goldcage_core.config.settings import Section


class FirecrackerSettings(Section):
    """The `[firecracker]` table of settings."""

    table: ClassVar[str] = "firecracker"

    start_timeout: float = Field(default=30, gt=0, le=3600)
    """Seconds that a boot or a restore may take, and a checkpoint for each GiB of memory."""
    max_snapshots: int = Field(default=16, ge=0)
    """Templates to keep. The least recently used go first. With 0, every VM boots cold."""
    disk_mb_per_second: int = Field(default=250, ge=1, le=1_000_000)
    disk_ops_per_second: int = Field(default=10_000, ge=1, le=100_000_000)
    first_uid: int = Field(default=0x7000_0000, ge=1000, le=0x7FFF_0000)
    """Each VMM runs under its own one of the 65,536 user and group ids from here."""
    kernel_args: str = Field(default="", max_length=1024, pattern=r"^[ -~]*$")
    """Added to the guest kernel's command line."""
