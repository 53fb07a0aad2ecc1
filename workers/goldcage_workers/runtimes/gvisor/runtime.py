"""Starts gVisor sandboxes, each in an enclosure of its own."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_workers.agent_link.channel import printable
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.images.store import BASE, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.gvisor import erofs, launch, meminfo, processors, runsc
from goldcage_workers.runtimes.gvisor.agent_archive import AgentArchive
from goldcage_workers.runtimes.gvisor.memory_guard import MemoryGuard
from goldcage_workers.runtimes.gvisor.pinning import Pins
from goldcage_workers.runtimes.gvisor.stopwatch import Stopwatch
from goldcage_workers.runtimes.host.cgroups import Cgroup
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox, Enclosure, Enclosures
from goldcage_workers.runtimes.host.memory_brake import MemoryBrake
from goldcage_workers.runtimes.host.scratch import Scratch

OVERHEAD_MB = 64
"""The memory for gVisor's own processes and the agent, on top of the action's memory."""
HOST_TASKS_EACH, HOST_TASKS_BESIDES = 3, 1024
"""The cgroup's limit on tasks, for each of `max_processes` and besides.

gVisor crashes at it, so the action must meet its own limit first.
"""

_START_PATIENCE = 120
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


def confine(cgroup: Cgroup, shape: Shape) -> None:
    """Sets the host's limits on a sandbox's memory and tasks."""
    cgroup.limit(
        memory_bytes=(shape.memory_mb + OVERHEAD_MB) << 20,
        pids=shape.max_processes * HOST_TASKS_EACH + HOST_TASKS_BESIDES,
    )


class GvisorSandbox(EnclosedSandbox):
    """A sandbox whose gVisor kernel can be stopped while it waits."""

    _paused = _killed_over_limit = False
    _guard: MemoryGuard | None = None

    def pause(self) -> None:
        # An idle gVisor kernel wakes every 400 microseconds, which costs some 4% of a core.
        if not (self._guard and self._guard.recovering):
            self._paused = True
            self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._signal(signal.SIGCONT)

    def outlive_offenders(self) -> None:
        # gVisor's kernel passes the signals that it can catch on to the agent.
        brake = MemoryBrake(self.enclosure.cgroup)
        # The other half is for the agent and init.
        self._guard = MemoryGuard(self, brake, self._signal, (OVERHEAD_MB << 20) // 2)

    def kill(self) -> None:
        if self._guard and self._guard.recovering:
            self._killed_over_limit = True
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


class PinnedSandbox(GvisorSandbox):
    """A shared sandbox that stays on one processor while its actions are short."""

    def __init__(
        self, enclosure: Enclosure, stream: socket.socket, scratch: Scratch, pins: Pins
    ) -> None:
        self._turns = 0
        self._gone = threading.Event()
        super().__init__(enclosure, stream, scratch)
        pins.follow(enclosure.cgroup, lambda: self._turns, self._gone)

    def reset_usage(self) -> None:
        super().reset_usage()
        self._turns += 1

    def kill(self) -> None:
        self._gone.set()
        super().kill()


class Gvisor(Runtime):
    """The medium-risk runtime that drives runsc directly."""

    name = "gvisor"
    risk = Risk.MEDIUM
    shares_kernel = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._enclosures = Enclosures(settings.home, self.name)
        self._agent = AgentArchive(self._enclosures)
        self._images = ImageStore(settings.home)
        self._pins = Pins()

    @cached_property
    def _runsc(self) -> runsc.Runsc:
        return runsc.find(self.settings.home)

    def check(self) -> list[str]:
        self._runsc = runsc.find(self.settings.home)
        Enclosures.check()
        if not self._runsc.takes_erofs:
            return ["this runsc may abort on an EROFS root, so sandboxes start slower; upgrade it"]
        if not erofs.tool():
            return ["sandboxes start faster with mkfs.erofs; install erofs-utils"]
        return []

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("gVisor did not start"):
            return self._start(shape)

    def sweep(self) -> int:
        return self._enclosures.sweep()

    def close(self) -> None:
        self._enclosures.close()

    def _start(self, shape: Shape) -> Sandbox:
        with ExitStack() as always, ExitStack() as on_failure:
            enclosure = self._enclosures.create()
            on_failure.callback(enclosure.destroy)
            confine(enclosure.cgroup, shape)
            base = self._images.get(BASE)
            counted = always.enter_context(self._pins.starting(shape))
            program = self._runsc
            plan = launch.Launch(
                runsc=program,
                shape=shape,
                folder=enclosure.folder,
                agent=self._agent.path,
                base=base,
                packed=erofs.packed(base) if program.takes_erofs else None,
            )
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            # runsc's messages are read only if it fails to start, so they can fill nothing.
            messages, their_messages = socket.socketpair()
            always.enter_context(messages)
            with theirs, their_messages, plan.agent.open("rb") as agent:
                command = processors.confine(counted) + plan.lay_out(agent.fileno())
                spawn = partial(
                    enclosure.spawn,
                    command,
                    pass_fds=[agent.fileno()] if plan.passes_agent else [],
                    stdin=theirs,
                    stdout=their_messages,
                    stderr=their_messages,
                    cwd=enclosure.folder,
                    env={"PATH": _PATH},
                )
                with processors.bequeath(counted):
                    meminfo.with_total(shape.memory_mb, enclosure.folder, spawn)
            try:
                greet(ours, shape, _START_PATIENCE)
            except SandboxStartError as error:
                why = _first_line(messages) or error
                raise SandboxStartError(f"gVisor did not start: {why}") from None
            if len(counted) == 1 or counted != os.sched_getaffinity(0):
                processors.allow(enclosure.cgroup)
            # Only now, so that a small share of a CPU does not slow the start.
            enclosure.cgroup.limit(cpus=shape.cpus)
            scratch = Scratch(plan.scratch_file)
            scratch.host_bytes()  # A runsc that keeps it elsewhere could not be guarded.
            on_failure.pop_all()
        if shape.shared and shape.cpus <= 1:
            return PinnedSandbox(enclosure, ours, scratch, self._pins)
        return GvisorSandbox(enclosure, ours, scratch)


def _first_line(messages: socket.socket) -> str:
    messages.settimeout(1)
    with suppress(OSError):
        return printable(messages.recv(300).strip().partition(b"\n")[0])
    return ""
