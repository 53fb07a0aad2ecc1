"""A running gVisor sandbox, for both drivers: its limits, its pauses and its clocks."""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.runtimes.gvisor import processors
from goldcage_workers.runtimes.gvisor.memory_guard import MemoryGuard
from goldcage_workers.runtimes.gvisor.pinning import Pin
from goldcage_workers.runtimes.gvisor.stopwatch import Stopwatch
from goldcage_workers.runtimes.host.cgroups import Cgroup
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox, Enclosure
from goldcage_workers.runtimes.host.memory_brake import MemoryBrake
from goldcage_workers.runtimes.host.scratch import Scratch

OVERHEAD_MB = 64
"""The memory for gVisor's own processes and the agent, on top of the action's memory."""
USUAL_OVERHEAD = (OVERHEAD_MB << 20) // 2
"""Of that, the bytes for gVisor itself. The other half is for the agent and init."""
HOST_TASKS_EACH, HOST_TASKS_BESIDES = 3, 1024
"""The cgroup's limit on tasks, for each of `max_processes` and besides.

gVisor crashes at it, so the action must meet its own limit first.
"""


def memory_limit(shape: Shape) -> int:
    return (shape.memory_mb + OVERHEAD_MB) << 20


def confine(cgroup: Cgroup, shape: Shape, more: int = 0) -> None:
    """Sets the host's limits on a sandbox's tasks and memory, with `more` bytes than usual."""
    cgroup.limit(
        memory_bytes=memory_limit(shape) + more,
        pids=shape.max_processes * HOST_TASKS_EACH + HOST_TASKS_BESIDES,
    )


class GvisorSandbox(EnclosedSandbox):
    """A sandbox whose gVisor kernel can be stopped while it waits."""

    _paused = _killed_over_limit = False
    _guard: MemoryGuard | None = None
    _pin: Pin | None = None

    def __init__(
        self, enclosure: Enclosure, stream: socket.socket, scratch: Scratch, shape: Shape
    ) -> None:
        self._memory_limit = memory_limit(shape)
        self.grown = 0
        """The bytes beyond the usual that gVisor itself took to restore it."""
        super().__init__(enclosure, stream, scratch)

    def keep_to(self, pin: Pin) -> None:
        """Takes over the pin that it was started on."""
        self._pin = pin
        processors.lower_stubs(self.enclosure.cgroup)

    def pause(self) -> None:
        # An idle gVisor kernel wakes every 400 microseconds, which costs some 4% of a core.
        if not (self._guard and self._guard.must_run):
            self._paused = True
            self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._signal(signal.SIGCONT)

    def reset_usage(self) -> None:
        super().reset_usage()
        if self._pin:
            self._pin.wake()

    def outlive_offenders(self) -> None:
        if self._guard is None:
            brake = MemoryBrake(self.enclosure.cgroup, self._memory_limit + self.grown)
            # gVisor's kernel passes the signals that it can catch on to the agent.
            self._guard = MemoryGuard(self, brake, self._signal, USUAL_OVERHEAD + self.grown)

    def kill(self) -> None:
        if self._guard and self._guard.recovering:
            self._killed_over_limit = True
        if self._pin:
            self._pin.rest()
        super().kill()

    def out_of_memory(self) -> bool:
        return self._killed_over_limit or super().out_of_memory()

    def memory_kills(self) -> int:
        # An offender that ends on borrowed memory, before it can be killed, has run out too.
        return super().memory_kills() + (self._guard.loans if self._guard else 0)

    def stopwatch(self) -> Callable[[], float]:
        whole = super().stopwatch()
        return Stopwatch(whole, self._kernel, self.now) if self._kernel else whole

    @cached_property
    def _kernel(self) -> int | None:
        """The process of gVisor's kernel, unless it has died."""
        for pid in self.enclosure.cgroup.pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox\0"):
                    return pid
        return None

    def _signal(self, number: int) -> None:
        if self._kernel and self._kernel in self.enclosure.cgroup.pids():
            with suppress(ProcessLookupError):
                os.kill(self._kernel, number)
