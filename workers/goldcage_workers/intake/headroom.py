"""Works out how large a job this host can take now."""

import math
from dataclasses import dataclass
from pathlib import Path

from goldcage_workers.runtimes.host import host_disk
from goldcage_workers.runtimes.host.own_cgroup import host_memory
from goldcage_workers.settings import WorkerSettings

MIB = 1 << 20
SESSIONS_SHARE = 0.75
"""Of the memory that may be promised. The rest is always there for jobs."""
USUAL_MB = 512
"""The default ceiling, which even the smallest worker takes."""
SMALL_PART = 8
"""Under a cgroup's limit, the reserve and the warm sandboxes each get at most one part in these."""


@dataclass(frozen=True)
class Capacity:
    """What a worker has to share out among tenants."""

    most_memory_mb: int
    """The largest ceiling that it could honour."""
    memory_mb: float
    sessions_mb: float
    """The part of `memory_mb` that sessions may have."""
    sessions: int


@dataclass(frozen=True)
class Host:
    """The host's memory, as far as the worker's cgroup allows, and its free disk, at one moment."""

    total_mb: int
    available_mb: int
    free_disk_mb: int
    limited: bool = False
    """Whether the total is a cgroup's limit."""

    @classmethod
    def measure(cls, home: Path) -> "Host":
        total, available, limited = host_memory()
        return cls(total // MIB, available // MIB, host_disk.free_bytes(home) // MIB, limited)

    def capacity(self, options: WorkerSettings) -> Capacity:
        most = self._promisable_mb(options)
        return Capacity(max(self.total_mb, USUAL_MB), most, most * SESSIONS_SHARE, options.sessions)

    def afforded(self, wanted_mb: int) -> int:
        """Cuts a setting that was meant for a whole host down to the cgroup's size."""
        return min(wanted_mb, self.total_mb // SMALL_PART) if self.limited else wanted_mb

    def shortage(self, options: WorkerSettings) -> str | None:
        """Says why no job at all may be taken, if that is so."""
        if self.free_disk_mb < host_disk.LEAST_FOR_A_JOB // MIB:
            return f"the disk is full, with {self.free_disk_mb} MiB free; free some"
        for what, free, reserve in (
            ("memory", self.available_mb, self.afforded(options.reserve_mb)),
            ("disk", self.free_disk_mb, options.reserve_mb),
        ):
            if free < reserve:
                return (
                    f"only {free} MiB of {what} is free, under the reserve of "
                    f"{reserve}; free some, or lower GOLDCAGE_WORKER_RESERVE_MB"
                )
        return None

    def room_mb(
        self, options: WorkerSettings, promised_mb: int, jobs: int = 1, sessions_mb: int = 0
    ) -> int | None:
        """Returns the largest memory ceiling for each of `jobs`, beside the running ones.

        None means any.

        A ceiling is no reservation, so a worker that runs no job takes any that it could
        honour: otherwise one might wait for ever beside idle sessions.
        """
        if self.shortage(options):
            return 0
        if not promised_mb and jobs == 1:
            return None
        most = self._promisable_mb(options)
        by_promise = most - promised_mb - min(sessions_mb, most * SESSIONS_SHARE)
        by_measure = (self.available_mb - self.afforded(options.reserve_mb)) * options.overcommit
        return max(0, int(min(by_promise, by_measure) / jobs))

    def session_room(self, options: WorkerSettings, sessions: int, sessions_mb: int) -> int:
        """Returns how many more sessions it can take, beside those that it holds."""
        by_promise = self._promisable_mb(options) * SESSIONS_SHARE - sessions_mb
        # A session stays long, so it is taken only while there is a second reserve for jobs.
        reserve = self.afforded(options.reserve_mb)
        by_measure = (self.available_mb - 2 * reserve) * options.overcommit
        # Each of a worker's processes counts its part, so that their figures can be added.
        fitting = math.ceil(min(by_promise, by_measure) / USUAL_MB / (options.processes or 1))
        return 0 if self.shortage(options) else max(0, min(options.sessions - sessions, fitting))

    def _promisable_mb(self, options: WorkerSettings) -> float:
        return (self.total_mb - self.afforded(options.reserve_mb)) * options.overcommit
