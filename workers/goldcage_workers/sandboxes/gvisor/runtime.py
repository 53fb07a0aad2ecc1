"""Starts gVisor sandboxes, each in a cell of its own."""

import os
import shutil
import signal
import socket
import threading
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

from goldcage._errors import HostError
from goldcage._settings import Settings
from goldcage._terms import Risk
from goldcage_workers.images import BASE, ImageStore
from goldcage_workers.sandboxes import bundle
from goldcage_workers.sandboxes.base import Runtime, Sandbox, SandboxStartError, Shape
from goldcage_workers.sandboxes.cells import Cell, Cells, CellSandbox
from goldcage_workers.sandboxes.channel import printable
from goldcage_workers.sandboxes.greeting import greet
from goldcage_workers.sandboxes.gvisor import erofs, launch, processors, runsc, statx
from goldcage_workers.sandboxes.gvisor.pinning import Pins

OVERHEAD_MB = 64
"""For gVisor's own processes and the agent, on top of the action's memory."""
MAX_HOST_TASKS = 4096
"""A backstop: gVisor crashes at this limit, so the action meets its own much sooner."""

_START_PATIENCE = 120
_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class GvisorSandbox(CellSandbox):
    _paused: int | None = None

    def pause(self) -> None:
        # An idle gVisor kernel wakes every 400 microseconds, which costs some 4% of a core.
        for pid in self.cell.cgroup.pids():
            with suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"runsc-sandbox\0"):
                    os.kill(pid, signal.SIGSTOP)
                    self._paused = pid
                    return

    def resume(self) -> None:
        pid, self._paused = self._paused, None
        if pid is not None and pid in self.cell.cgroup.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)


class PinnedSandbox(GvisorSandbox):
    def __init__(self, cell: Cell, stream: socket.socket, pins: Pins) -> None:
        super().__init__(cell, stream)
        self._turns = 0
        self._gone = threading.Event()
        pins.follow(cell.cgroup, lambda: self._turns, self._gone)

    def reset_usage(self) -> None:
        super().reset_usage()
        self._turns += 1

    def kill(self) -> None:
        self._gone.set()
        super().kill()


class Gvisor(Runtime):
    name = "gvisor"
    risk = Risk.MEDIUM
    shares_kernel = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._cells = Cells(settings.home, self.name)
        self._lock = threading.Lock()
        self._agent: Path | None = None
        self._pins = Pins()

    @cached_property
    def _runsc(self) -> runsc.Runsc:
        return runsc.find(self.settings.home)

    def check(self) -> list[str]:
        found = self._runsc = runsc.find(self.settings.home)
        Cells.check()
        if found.modern:
            slower = "sandboxes start faster with mkfs.erofs; install erofs-utils"
            return [] if erofs.tool() else [slower]
        tools = all(shutil.which(tool, path=_PATH) for tool in launch.LOOP_TOOLS)
        if not tools or not os.path.exists("/dev/loop-control"):
            raise HostError(
                f"runsc {found.release} needs loop devices, e2fsprogs and util-linux to limit "
                f"disk space; install those, or runsc {runsc.MODERN} or later"
            )
        return [
            f"runsc {found.release} is old: it is slower and lacks later security fixes; "
            f"install {runsc.MODERN} or later"
        ]

    def start(self, shape: Shape) -> Sandbox:
        try:
            return self._start(shape)
        except (OSError, HostError) as error:
            raise SandboxStartError(f"gVisor did not start: {error}") from None

    def sweep(self) -> int:
        return self._cells.sweep()

    def close(self) -> None:
        self._cells.close()

    def _start(self, shape: Shape) -> Sandbox:
        with ExitStack() as always, ExitStack() as on_failure:
            cell = self._cells.create()
            on_failure.callback(cell.destroy)
            memory_bytes = (shape.memory_mb + OVERHEAD_MB) << 20
            cell.cgroup.limit(memory_bytes=memory_bytes, pids=MAX_HOST_TASKS)
            base = ImageStore(self.settings.home).get(BASE)
            counted = always.enter_context(self._pins.starting(shape))
            plan = launch.Launch(
                runsc=self._runsc,
                shape=shape,
                folder=cell.folder,
                agent=self._agent_archive(),
                base=base,
                packed=erofs.packed(base) if self._runsc.modern else None,
                processors=len(counted),
            )
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            # runsc's messages are read only if it fails to start, so they can fill nothing.
            messages, their_messages = socket.socketpair()
            always.enter_context(messages)
            with theirs, their_messages, plan.agent.open("rb") as agent:
                command = processors.confine(counted) + plan.lay_out(agent.fileno())
                with processors.bequeath(counted, batch=plan.runsc.modern):
                    cell.spawn(
                        command,
                        pass_fds=[agent.fileno()] if plan.packed else [],
                        stdin=theirs,
                        stdout=their_messages,
                        stderr=their_messages,
                        cwd=cell.folder,
                        env={"PATH": _PATH},
                    )
            try:
                greet(ours, shape, _START_PATIENCE, None if plan.runsc.modern else statx.extras())
            except SandboxStartError as error:
                why = _first_line(messages) or error
                raise SandboxStartError(f"gVisor did not start: {why}") from None
            if len(counted) == 1 or counted != os.sched_getaffinity(0):
                processors.allow(cell.cgroup)
            # Only now, so that a small share of a CPU does not slow the start.
            cell.cgroup.limit(cpus=shape.cpus)
            on_failure.pop_all()
        if shape.shared and shape.cpus <= 1:
            return PinnedSandbox(cell, ours, self._pins)
        return GvisorSandbox(cell, ours)

    def _agent_archive(self) -> Path:
        with self._lock:
            if self._agent is None:
                archive = self._cells.folder / "agent" / "agent.zip"
                archive.parent.mkdir(exist_ok=True)
                bundle.write_archive(archive)
                self._agent = archive
            return self._agent


def _first_line(messages: socket.socket) -> str:
    messages.settimeout(1)
    with suppress(OSError):
        return printable(messages.recv(300).strip().partition(b"\n")[0])
    return ""
