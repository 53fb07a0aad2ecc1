"""Supervisors: guest agents, each in a jail base and an enclosure, that outlast their sandboxes.

Each stays outside the jails that it starts. Any doubt about what a sandbox left retires it.
"""

import os
import socket
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from goldcage_workers.agent_link.channel import is_quiet, printable
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import SandboxStartError, Shape
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.bubblewrap import launch, seccomp
from goldcage_workers.runtimes.bubblewrap.jail_bases import JailBase, JailBases, Plan
from goldcage_workers.runtimes.bubblewrap.kit import Kit
from goldcage_workers.runtimes.host.enclosures import Enclosure, Enclosures
from goldcage_workers.runtimes.host.loop_disk import PATH

OVERHEAD_MB = 16
"""For the supervisor, on top of the action's memory."""
MAX_SANDBOXES = 1000
MAX_IDLE = 16
MAX_HELD_BYTES = OVERHEAD_MB << 20
"""Memory in the enclosure between sandboxes, cached files too. It counts in the next one's peak."""
MAX_STUCK_PEAK_BYTES = 32 << 20
"""Where a cgroup's peak cannot be reset, a lower one cannot be measured."""

_START_PATIENCE = 120
_CLEAR_PATIENCE = 5
_OUR_TASKS = 8


@dataclass(frozen=True, kw_only=True)
class Kind:
    """All that is fixed when a supervisor starts.

    Supervisors of one kind are interchangeable. It holds no `Image`, so that one can go.
    """

    plan: Plan
    env: tuple[tuple[str, str], ...]
    memory_mb: int
    cpus: float
    max_processes: int


class Supervisor:
    """The host's handle on one supervisor."""

    def __init__(
        self, kind: Kind, jail_base: JailBase, enclosure: Enclosure, stream: socket.socket
    ) -> None:
        self.kind, self.jail_base, self.enclosure, self.stream = kind, jail_base, enclosure, stream
        self._served = 0
        self._pids = set(enclosure.cgroup.pids())
        self._room = jail_base.room()

    def clear(self, shape: Shape) -> bool:
        """Has the supervisor end its sandbox. Returns whether all is as it was before the first."""
        self._served += 1
        cgroup = self.enclosure.cgroup
        with suppress(SandboxStartError, OSError):
            greet(self.stream, shape, _CLEAR_PATIENCE)
            return (
                self._served < MAX_SANDBOXES
                and set(cgroup.pids()) == self._pids
                and not cgroup.oom_kills()
                and cgroup.memory_bytes() <= MAX_HELD_BYTES
                and (cgroup.reset_peak() or cgroup.peak_bytes() <= MAX_STUCK_PEAK_BYTES)
                and self.jail_base.room() == self._room
                and self.jail_base.refresh()
            )
        return False


class Supervisors:
    """Lends supervisors, and keeps the last few that came back clean. Safe for many threads."""

    def __init__(self, enclosures: Enclosures, jail_bases: JailBases) -> None:
        self._enclosures, self._jail_bases = enclosures, jail_bases
        self._lock = threading.Lock()
        self._idle: list[Supervisor] = []
        self._closed = False

    def take(self, kind: Kind, shape: Shape, base: Image, kit: Kit) -> Supervisor:
        while found := self._pop(kind):
            if is_quiet(found.stream) and not found.jail_base.disk.damaged():
                return found
            self.retire(found)
        return self._start(kind, shape, base, kit)

    def keep(self, supervisor: Supervisor) -> None:
        with self._lock:
            self._idle.append(supervisor)
            excess = len(self._idle) - (0 if self._closed else MAX_IDLE)
            spare = [self._idle.pop(0) for _ in range(excess)]
        for each in spare:
            self.retire(each)

    def retire(self, supervisor: Supervisor) -> None:
        with supervisor.stream:
            supervisor.enclosure.destroy()
        self._jail_bases.give_back(supervisor.jail_base)

    def drop_stale(self) -> None:
        with self._lock:
            stale = [each for each in self._idle if not each.kind.plan.image.exists()]
            self._idle = [each for each in self._idle if each not in stale]
        for each in stale:
            self.retire(each)

    def close(self) -> None:
        """Hangs up on the idle supervisors.

        Their enclosures and jail bases are closed with all the others.
        """
        with self._lock:
            idle, self._idle, self._closed = self._idle, [], True
        for each in idle:
            each.stream.close()

    def _pop(self, kind: Kind) -> Supervisor | None:
        with self._lock:
            found = next((each for each in reversed(self._idle) if each.kind == kind), None)
            if found:
                self._idle.remove(found)
            return found

    def _start(self, kind: Kind, shape: Shape, base: Image, kit: Kit) -> Supervisor:
        jail_base = self._jail_bases.take(kind.plan)
        with ExitStack() as always, ExitStack() as on_failure:
            on_failure.callback(self._jail_bases.discard, jail_base)
            enclosure = self._enclosures.create()
            on_failure.callback(enclosure.destroy)
            memory_bytes = (shape.memory_mb + OVERHEAD_MB) << 20
            enclosure.cgroup.limit(memory_bytes=memory_bytes, pids=shape.max_processes + _OUR_TASKS)
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            # Messages are read only if it fails to start, so they can fill nothing.
            messages, their_messages = socket.socketpair()
            always.enter_context(messages)
            with theirs, their_messages, open(os.memfd_create("seccomp"), "w+b") as rules:
                os.pwrite(rules.fileno(), seccomp.program(), 0)
                enclosure.spawn(
                    jail_base.enter() + launch.command(kit, rules.fileno(), shape.image, base),
                    pass_fds=[rules.fileno()],
                    stdin=theirs,
                    stdout=their_messages,
                    stderr=their_messages,
                    env={"PATH": PATH},
                )
            try:
                greet(ours, shape, _START_PATIENCE)
            except SandboxStartError as error:
                raise OSError(_last_line(messages) or error) from None
            # Only now, so that a small share of a CPU does not slow the start.
            enclosure.cgroup.limit(cpus=shape.cpus)
            supervisor = Supervisor(kind, jail_base, enclosure, ours)
            on_failure.pop_all()
        return supervisor


def _last_line(messages: socket.socket) -> str:
    messages.settimeout(1)
    with suppress(OSError):
        return printable(messages.recv(4096).strip().rpartition(b"\n")[2][:300])
    return ""
