"""A worker's own settings."""

import math
from typing import Annotated, ClassVar

from pydantic import Field

from goldcage_core.config.settings import Section
from goldcage_core.contract.options import AnyCaseRisk
from goldcage_core.contract.status import Risk
from goldcage_core.errors import ConfigError
from goldcage_core.explain import AnyCase
from goldcage_workers.runtimes.host.own_cgroup import cores, host_memory

CORES_PER_PROCESS = 4
"""One process can keep a few more than these busy, as `benchmarks/parts/host.py` measures."""
WARM_MB_PER_PROCESS = 1024
LEAST_MEMORY = 2 << 30
"""Of the host's, for each process. A container may have many cores and little memory."""
LEAST_PARTS = {"sessions": 8, "warm": 1, "warm_mb": 256}
"""Less is of little use to a process. With eight sessions, it can keep an eighth back."""


class MonitorSettings(Section):
    """Where health checks and metrics are served. Without a port they are not."""

    port: int | None = Field(default=None, ge=1, le=65535)
    host: str = "127.0.0.1"


class WorkerSettings(MonitorSettings):
    """The `[worker]` table of settings."""

    table: ClassVar[str] = "worker"

    risk: AnyCaseRisk = Risk.MEDIUM
    runtime: Annotated[str, AnyCase] | None = None
    """The one driver to use; the risk's usual ones if unsaid."""
    slots: int = Field(default_factory=lambda: 2 * cores(), ge=1, le=4096)
    processes: int | None = Field(default=None, ge=1, le=1024)
    """Those among which the slots, the sessions and the warm sandboxes are divided."""
    sessions: int = Field(default_factory=lambda: max(16, 4 * cores()) * 8 // 7, ge=0, le=4096)
    """The most that it holds, of which one tenant may have seven eighths. They take no slots."""
    grace: float = Field(default=30, ge=0)
    """Seconds that running jobs and open sessions get to finish, or be saved, after SIGTERM."""
    move_sessions: bool = True
    """Whether a drain saves its sessions to go on elsewhere, or only serves them until it ends."""
    lease: float = Field(default=10, ge=1, le=3600)
    """Seconds of silence after which this worker's jobs are taken from it."""
    max_outage: float = Field(default=300, ge=0, le=86_400)
    """Seconds past its lease for which it keeps its sandboxes while it cannot reach Redis."""
    overcommit: float = Field(default=2, gt=0, le=100)
    """How many times over the host's memory may be promised, as ceilings."""
    reserve_mb: int = Field(default=256, ge=0)
    """Memory and disk kept for the host. With less free, no job is taken."""
    warm: int | None = Field(default=None, ge=0, le=4096)
    """The most sandboxes that wait ready; as many as slots if unsaid."""
    warm_mb: int | None = Field(default=None, ge=0)
    """The memory that waiting sandboxes may hold."""
    snapshot_cache_mb: int = Field(default=10 * 1024, ge=1)
    """The disk that snapshots kept on this host may hold."""
    image_cache_mb: int = Field(default=20 * 1024, ge=1)
    """The disk that images pulled from the store may hold."""

    def process_count(self) -> int:
        """Unless it is set, it is no more than can each have a useful part of everything."""
        if self.processes is None:
            wanted = math.ceil(min(cores(), self.slots) / CORES_PER_PROCESS)
            totals = ((getattr(self, name), least) for name, least in LEAST_PARTS.items())
            bounds = [total // least for total, least in totals if total]
            return max(1, min(wanted, host_memory().total // LEAST_MEMORY, *bounds))
        if self.processes > self.slots:
            raise ConfigError(
                f"processes: {self.processes} cannot share {self.slots} slots; "
                "lower it, or raise slots"
            )
        return self.processes

    def processors(self) -> int:
        """Returns the cores of the process that serves with these settings."""
        return max(1, cores() // (self.processes or 1))

    def warm_budget_mb(self) -> int:
        return WARM_MB_PER_PROCESS * self.process_count() if self.warm_mb is None else self.warm_mb
