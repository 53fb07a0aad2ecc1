"""Says how much more a worker's host has room for, beside the sessions that it holds."""

import time
from contextlib import suppress
from pathlib import Path

from goldcage_workers.attempts.lease import Leases
from goldcage_workers.intake.headroom import Capacity, Host
from goldcage_workers.intake.promises import Promised, Promises
from goldcage_workers.settings import WorkerSettings

MEASURE_EVERY = 0.25
"""Seconds for which a reading of the host serves. What is promised to jobs is always current."""


class HostRoom:
    """Answers from a recent reading of the host's memory and disk."""

    def __init__(
        self, home: Path, options: WorkerSettings, leases: Leases, promises: Promises
    ) -> None:
        self._promises = promises
        self._home, self._options, self._leases = home, options, leases
        self._measured: tuple[float, Host] | None = None

    def for_jobs(self, promised: Promised, jobs: int) -> int | None:
        return self._host().room_mb(self._options, promised.jobs_mb, jobs, promised.sessions_mb)

    def for_sessions(self) -> int:
        count = len(self._leases.sessions())
        try:
            sessions_mb = self._promises.read(MEASURE_EVERY).sessions_mb
            return self._host().session_room(self._options, count, sessions_mb)
        except OSError:  # Heartbeats ask too, and must go on.
            return 0

    def memory(self) -> Host:
        """Returns a reading for its memory, which heartbeats need even if the home is gone."""
        with suppress(OSError):
            return self._host()
        return Host.measure(Path("/"))

    def capacity(self) -> Capacity:
        return self.memory().capacity(self._options)

    def shortage(self) -> str | None:
        return self._host(within=0).shortage(self._options)

    def _host(self, within: float = MEASURE_EVERY) -> Host:
        measured, now = self._measured, time.monotonic()
        if measured is None or now - measured[0] >= within:
            measured = self._measured = now, Host.measure(self._home)
        return measured[1]
