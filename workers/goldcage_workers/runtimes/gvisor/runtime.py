"""Starts and restores gVisor sandboxes, each in an enclosure of its own."""

import os
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError, Unavailable
from goldcage_workers.agent_link.greeting import Likenesses
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.images.store import BASE, Image, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.gvisor import erofs, launch, meminfo, memory_image, processors, runsc
from goldcage_workers.runtimes.gvisor.agent_archive import AgentArchive
from goldcage_workers.runtimes.gvisor.checkpoint import SavableSandbox
from goldcage_workers.runtimes.gvisor.memory_guard import loans
from goldcage_workers.runtimes.gvisor.pinning import Pin, Pins
from goldcage_workers.runtimes.gvisor.sandbox import USUAL_OVERHEAD, confine
from goldcage_workers.runtimes.host.enclosures import Enclosure, Enclosures, ends_within
from goldcage_workers.runtimes.host.memory_brake import MOST_OVERRUN

_START_PATIENCE = 120


class _Spawned(NamedTuple):
    """A runsc command that brings a sandbox up."""

    process: subprocess.Popen[bytes]
    stream: socket.socket
    messages: socket.socket
    pin: Pin | None


class Gvisor(Runtime):
    """The medium-risk runtime that drives runsc directly."""

    name = "gvisor"
    risk = Risk.MEDIUM
    shares_kernel = True
    checkpoints = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._enclosures = Enclosures(settings.home, self.name)
        self._agent = AgentArchive(self._enclosures)
        self._images = ImageStore(settings.home)
        self._pins = Pins()
        self._likenesses = Likenesses()

    @cached_property
    def _runsc(self) -> runsc.Runsc:
        return runsc.find(self.settings.home)

    def check(self) -> list[str]:
        self._runsc = runsc.find(self.settings.home)
        Enclosures.check()
        if not self._runsc.takes_erofs:
            return ["this runsc may abort on an EROFS root, so sandboxes start slower; upgrade it"]
        return []

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("gVisor did not start"):
            return self._start(shape, cheap=shape.shared)

    def has_cheap(self, shape: Shape) -> bool:
        return shape.cpus <= 1

    def start_cheaply(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("gVisor did not start"):
            return self._start(shape, cheap=True)

    def compatibility(self) -> str:
        return memory_image.compatibility(self._runsc)

    def restore(self, shape: Shape, folder: Path, disks: Mapping[str, Path]) -> Sandbox:
        with self._enclosures.starting("gVisor did not restore the sandbox"):
            return self._restore(shape, folder, disks)

    def sweep(self) -> int:
        return self._enclosures.sweep()

    def close(self) -> None:
        self._enclosures.close()

    def _start(self, shape: Shape, *, cheap: bool) -> Sandbox:
        base = self._images.get(BASE)
        packed = erofs.for_start(self._runsc, base, shape.image)
        with self._enclosed(shape, base, packed) as (enclosure, plan), ExitStack() as stack:
            confine(enclosure.cgroup, shape)
            agent = stack.enter_context(plan.agent.open("rb")).fileno()
            passed = [agent] if plan.passes_agent else []
            with self._spawning(enclosure, plan, plan.run(agent), passed, cheap=cheap) as spawned:
                try:
                    root = base.digest, packed is None
                    self._likenesses.greet(spawned.stream, shape, _START_PATIENCE, root)
                except SandboxStartError as error:
                    why = runsc.complaint(spawned.messages) or error
                    raise SandboxStartError(f"gVisor did not start: {why}") from None
        sandbox = SavableSandbox(enclosure, spawned.stream, plan)
        if spawned.pin:
            sandbox.keep_to(spawned.pin)
        return sandbox

    def _restore(self, shape: Shape, folder: Path, disks: Mapping[str, Path]) -> Sandbox:
        packed = erofs.for_restore(shape.image, disks)
        with self._enclosed(shape, self._images.get(BASE), packed) as (enclosure, plan):
            cgroup = enclosure.cgroup
            image = memory_image.admit(folder, plan)
            command = plan.command(
                "restore", f"--bundle={plan.folder}", f"--image-path={image.path}", "--detach"
            )
            with ExitStack() as stack:
                if not stack.enter_context(enclosure.disk.room_for(plan.folder, image.scratch)):
                    raise Unavailable(
                        "the worker's disk has no room for the snapshot's files; free some of it"
                    )
                loan = stack.enter_context(loans.take(memory_image.working_memory(image.heap)))
                if loan < 2 * image.heap:
                    raise Unavailable("the worker has too little memory free for the snapshot")
                confine(cgroup, shape, MOST_OVERRUN + loan)
                spawned = stack.enter_context(self._spawning(enclosure, plan, command))
                if not ends_within(spawned.process, memory_image.patience(image.size, image.heap)):
                    raise HostError("it took too long")
                if spawned.process.returncode:
                    raise HostError(runsc.complaint(spawned.messages) or "it gave no reason")
                image.let_go()
                grown = max(0, cgroup.unshared_bytes() - USUAL_OVERHEAD)
                # The session's memory guard takes over from here, and deals with any excess.
                _tighten(enclosure, plan, grown + MOST_OVERRUN)
        sandbox = SavableSandbox(enclosure, spawned.stream, plan)
        sandbox.grown = grown
        sandbox.note_heap(image.heap)
        return sandbox

    @contextmanager
    def _enclosed(
        self, shape: Shape, base: Image, packed: erofs.Root | None
    ) -> Iterator[tuple[Enclosure, launch.Launch]]:
        """Lays out a new enclosure, which is destroyed if the block fails."""
        with ExitStack() as on_failure:
            enclosure = self._enclosures.create()
            on_failure.callback(enclosure.destroy)
            plan = launch.Launch(
                runsc=self._runsc,
                shape=shape,
                folder=enclosure.folder,
                agent=self._agent.path,
                base=base,
                packed=packed,
            )
            plan.lay_out()
            yield enclosure, plan
            on_failure.pop_all()

    @contextmanager
    def _spawning(
        self,
        enclosure: Enclosure,
        plan: launch.Launch,
        command: list[str],
        passed: Sequence[int] = (),
        *,
        cheap: bool = False,
    ) -> Iterator[_Spawned]:
        """Runs the command. The block is to wait until the sandbox is up."""
        with ExitStack() as always, ExitStack() as on_failure:
            available, pin = os.sched_getaffinity(0), None
            if cheap and self.has_cheap(plan.shape):
                pin = Pin(self._pins, enclosure.cgroup)
                enclosure.held.callback(pin.rest)
                pin.wake()
                counted = {pin.processor}
            else:
                counted = processors.to_count(plan.shape.cpus)
            ours, theirs = socket.socketpair()
            on_failure.enter_context(ours)
            # runsc's messages are read only if it fails to start, so they can fill nothing.
            messages, their_messages = socket.socketpair()
            always.enter_context(messages)
            spawn = partial(
                enclosure.spawn,
                processors.confine(counted) + command,
                pass_fds=passed,
                stdin=theirs,
                stdout=their_messages,
                stderr=their_messages,
                cwd=enclosure.folder,
                env=launch.ENVIRONMENT,
            )
            with theirs, their_messages, processors.bequeath(counted, shared=plan.shape.shared):
                process = meminfo.with_total(plan.shape.memory_mb, enclosure.folder, spawn)
            yield _Spawned(process, ours, messages, pin)
            if not pin and counted != available:
                processors.allow(enclosure.cgroup, available)
            # Only now, so that a small share of a CPU does not slow the start.
            enclosure.cgroup.limit(cpus=plan.shape.cpus)
            plan.scratch_file.stat()  # A runsc that keeps it elsewhere could not be guarded.
            on_failure.pop_all()


def _tighten(enclosure: Enclosure, plan: launch.Launch, more: int) -> None:
    with suppress(OSError):
        return confine(enclosure.cgroup, plan.shape, more)
    # The scratch space's pages cannot make way until they are on the disk.
    with plan.scratch_file.open("rb") as scratch:
        os.fdatasync(scratch.fileno())
    return confine(enclosure.cgroup, plan.shape, more)
