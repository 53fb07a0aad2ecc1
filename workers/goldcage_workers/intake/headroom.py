"""Works out how large a job this host can take now."""

import math
from dataclasses import dataclass
from pathlib import Path

from goldcage_workers.runtimes.host import host_disk
from goldcage_workers.settings import WorkerSettings

MIB = 1 << 20
SESSIONS_SHARE = 0.75
"""Of the memory that may be promised. The rest is always there for jobs."""
USUAL_SESSION_MB = 512


@dataclass(frozen=True)
class Host:
    """The host's memory and free disk at one moment."""

    total_mb: int
    available_mb: int
    free_disk_mb: int

    @classmethod
    def measure(cls, home: Path) -> "Host":
        with open("/proc/meminfo", "rb") as file:
            words = file.read(256).split()
        return cls(
            total_mb=int(words[words.index(b"MemTotal:") + 1]) // 1024,
            available_mb=int(words[words.index(b"MemAvailable:") + 1]) // 1024,
            free_disk_mb=host_disk.free_bytes(home) // MIB,
        )

    def shortage(self, options: WorkerSettings) -> str | None:
        """Says why no job at all may be taken, if that is so."""
        if self.free_disk_mb < host_disk.LEAST_FOR_A_JOB // MIB:
            return f"the disk is full, with {self.free_disk_mb} MiB free; free some"
        for what, free in (("memory", self.available_mb), ("disk", self.free_disk_mb)):
            if free < options.reserve_mb:
                return (
                    f"only {free} MiB of {what} is free, under the reserve of "
                    f"{options.reserve_mb}; free some, or lower GOLDCAGE_WORKER_RESERVE_MB"
                )
        return None

    def room_mb(
        self, options: WorkerSettings, promised_mb: int, jobs: int = 1, sessions_mb: int = 0
    ) -> int | None:
        """Returns the largest memory ceiling for each of `jobs`, beside the running ones.

        None means any.

        A ceiling is no reservation, so a worker that runs no job takes one of any size:
        otherwise one that fits no host would wait for ever.
        """
        if self.shortage(options):
            return 0
        if not promised_mb and jobs == 1:
            return None
        most = self._promisable_mb(options)
        by_promise = most - promised_mb - min(sessions_mb, most * SESSIONS_SHARE)
        by_measure = (self.available_mb - options.reserve_mb) * options.overcommit
        return max(0, int(min(by_promise, by_measure) / jobs))

    def session_room(self, options: WorkerSettings, sessions: int, sessions_mb: int) -> int:
        """Returns how many more sessions it can take, beside those that it holds."""
        by_promise = self._promisable_mb(options) * SESSIONS_SHARE - sessions_mb
        # A session stays long, so it is taken only while there is a second reserve for jobs.
        by_measure = (self.available_mb - 2 * options.reserve_mb) * options.overcommit
        fitting = math.ceil(min(by_promise, by_measure) / USUAL_SESSION_MB)
        return 0 if self.shortage(options) else max(0, min(options.sessions - sessions, fitting))

    def _promisable_mb(self, options: WorkerSettings) -> float:
        return (self.total_mb - options.reserve_mb) * options.overcommit
