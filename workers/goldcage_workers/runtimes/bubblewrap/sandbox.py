"""One action's jail, and its loan of a supervisor."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import replace

from goldcage_workers.agent_link.sandbox import Consumed, Shape
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.bubblewrap import supervisors
from goldcage_workers.runtimes.bubblewrap.supervisors import Supervisor, Supervisors
from goldcage_workers.runtimes.host.cgroups import make_expendable
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox

_WATCHDOG_MARGIN = 1.0
"""Nearer to the deadline than this, the watchdog may kill before it hears of a change."""
_SUPERVISORS_SCORE = 100
"""Far below the 1,000 that a session's processes take, and still above the worker's."""


class BubblewrapSandbox(EnclosedSandbox):
    """A sandbox that borrows a supervisor and its enclosure.

    The enclosure goes on to another sandbox, so once this is destroyed it touches it no more.
    """

    def __init__(
        self, lender: Supervisors, supervisor: Supervisor, shape: Shape, base: Image
    ) -> None:
        self._supervisors = lender
        # The images' files stay for as long as they are held.
        self._loan: tuple[Supervisor, Shape, Image] | None = supervisor, shape, base
        self._lent = threading.RLock()
        self._deadline = math.inf
        self._killed = self._outlives_offenders = False
        super().__init__(supervisor.enclosure, supervisor.stream.dup(), supervisor.jail_base.disk)

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        with self._lent:
            if self._loan:
                self._killed |= self._deadline < time.monotonic() + _WATCHDOG_MARGIN
                self._deadline = deadline
                super().hold_until(deadline, suspend_at)

    def kill(self) -> None:
        with self._lent:
            if self._loan:
                self._killed = True
                super().kill()

    def outlive_offenders(self) -> None:
        self._outlives_offenders = True
        self.enclosure.cgroup.kill_singly()
        for pid in self.enclosure.cgroup.pids():
            with suppress(FileNotFoundError, ProcessLookupError):
                make_expendable(pid, _SUPERVISORS_SCORE)

    def out_of_memory(self) -> bool:
        return not self._outlives_offenders and super().out_of_memory()

    def consumed(self) -> Consumed:
        used = super().consumed()
        if used.peak_memory_bytes > self._peak_before:
            return used
        # The peak is an earlier sandbox's, which may have been another tenant's.
        return replace(used, peak_memory_bytes=supervisors.MAX_STUCK_PEAK_BYTES)

    def resident_bytes(self) -> int:
        """Returns the memory held, with cached files.

        They are few here, and the kernel is slow to tell them apart.
        """
        return self.enclosure.cgroup.memory_bytes()

    def destroy(self) -> None:
        with self._lent:
            if self.spoiled:
                self.kill()
            else:
                self.hold_until(math.inf)
            loan, self._loan = self._loan, None
            self.stream.close()
        if loan is None:
            return
        supervisor, shape, _ = loan
        self.enclosure.disk.forget(self.id)
        if not self._killed and supervisor.clear(shape):
            self._supervisors.keep(supervisor)
        else:
            self._supervisors.retire(supervisor)
