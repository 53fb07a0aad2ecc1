"""A memory limit at which a cgroup's processes are held back, instead of being killed."""

import errno
import os
import select
from contextlib import ExitStack

from goldcage_workers.runtimes.host.cgroups import Cgroup, write

MOST_OVERRUN = 128 << 20
"""How far past its limit a cgroup can get while nobody attends to the brake."""

_NEAR = 4 << 20
_THRESHOLD_STEP = 32 << 20


class MemoryBrake:
    """Says when a cgroup's processes reach its memory limit, and holds them soon after.

    The kernel does the holding, so the bound does not depend on how soon anyone looks. Version 2
    slows them ever more from the limit on, and kills them all a little past the overrun. Version
    1 stops them at the overrun. It may then fail a system call for lack of memory, which gVisor
    does not always survive, so its warnings come early.
    """

    def __init__(self, cgroup: Cgroup, limit: int) -> None:
        """Takes over from the cgroup's own limit, which must not be past the overrun."""
        self._cgroup = cgroup
        self._version, self._folder = cgroup.version, cgroup.paths["memory"]
        self._limit = limit
        self._poller = select.poll()
        with ExitStack() as stack:
            if self._version == 1:
                self._events = os.eventfd(0)
                stack.callback(os.close, self._events)
                self._poller.register(self._events, select.POLLIN)
                self._subscribe("memory.oom_control")
                self._subscribe("memory.pressure_level", "low")  # Cached files are making way.
                write(self._folder, "memory.oom_control", 1)
            else:
                self._events = os.open(self._folder / "memory.events", os.O_RDONLY)
                stack.callback(os.close, self._events)
                self._poller.register(self._events, select.POLLPRI)
            self._set(self._limit, slow_from=self._limit, rising=True)
            self.close = stack.pop_all().close

    def add_warnings(self) -> None:
        """Sets version 1's thresholds, for each of which the kernel takes some milliseconds."""
        if self._version == 1:
            # Several, as cached files count toward them.
            for over in range(0, MOST_OVERRUN, _THRESHOLD_STEP):
                self._subscribe("memory.usage_in_bytes", self._limit + over)

    def wait(self, stream: int, seconds: float) -> bool:
        """Waits until the limit may have been met, or that long. False once `stream` is shut."""
        self._poller.register(stream, select.POLLHUP)
        if stream in (ready := dict(self._poller.poll(seconds * 1000))):
            return False
        if not ready:
            return True
        if self._version == 1:
            os.eventfd_read(self._events)
        else:
            os.pread(self._events, 4096, 0)
        return True

    def excess(self) -> int:
        """Returns the bytes to be freed, if above 0. Cached files go by themselves."""
        return self._cgroup.unreclaimable_bytes() - (self._limit - _NEAR)

    def not_shared(self) -> int:
        return self._cgroup.unshared_bytes()

    def raise_by(self, more: int) -> None:
        """Moves the limit up."""
        self._limit += more
        limit, slow_from = self._in_force
        self._set(limit + more, slow_from + more, rising=True)
        self.add_warnings()

    def lower_by(self, less: int) -> bool:
        """Moves the limit down, and says whether it could be applied."""
        self._limit -= less
        self.add_warnings()
        return self.apply()

    def release(self, margin: int) -> None:
        """Lets the processes go on, at full speed, with `margin` bytes more than the overrun."""
        limit = self._limit + margin
        self._set(limit, slow_from=limit + MOST_OVERRUN * 3 // 4, rising=True)

    def apply(self) -> bool:
        """Undoes `release`, unless the processes still hold too much. Says whether it did."""
        try:
            self._set(self._limit, slow_from=self._limit)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True

    def _subscribe(self, name: str, argument: object = "") -> None:
        with open(self._folder / name, "rb") as file:
            request = f"{self._events} {file.fileno()} {argument}"
            write(self._folder, "cgroup.event_control", request)

    def _set(self, limit: int, slow_from: int, rising: bool = False) -> None:
        most = limit + MOST_OVERRUN
        if self._version == 1:
            values = {"memory.limit_in_bytes": most}
            if (self._folder / "memory.memsw.limit_in_bytes").exists():
                values["memory.memsw.limit_in_bytes"] = most
        else:
            # It slows them by the share that they are over, which must grow large enough to tell.
            values = {"memory.high": slow_from, "memory.max": most + self._limit // 16}
        # The second may never be below the first.
        for name in reversed(values) if rising else values:
            write(self._folder, name, values[name])
        self._in_force = limit, slow_from
