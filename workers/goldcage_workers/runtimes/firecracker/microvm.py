"""A running VM as a sandbox, which can be paused and checkpointed."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldcage_workers.agent_link.sandbox import CheckpointError, SandboxStartError, Shape
from goldcage_workers.runtimes.firecracker import machine
from goldcage_workers.runtimes.firecracker.api import Deadline
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint
from goldcage_workers.runtimes.firecracker.image_files import ImageFiles
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox
from goldcage_workers.runtimes.host.scratch import Scratch

_FAULTS = (SandboxStartError, OSError)


class MicroVm(EnclosedSandbox):
    """A sandbox that is one Firecracker VM in its jail."""

    def __init__(
        self,
        jail: Jail,
        stream: socket.socket,
        shape: Shape,
        plan: Blueprint,
        origin: machine.Origin,
    ) -> None:
        super().__init__(jail.enclosure, stream, Scratch(jail.root / "scratch"))
        self.jail, self.origin = jail, origin
        # The jail's own links outlast an image that is deleted, or a cache that is pruned.
        self.disks = {name: jail.root / name for name in plan.disks}
        self._shape, self._plan = shape, plan
        self._files = ImageFiles(jail, plan, diffs=plan.takes_diffs and origin != "boot")
        self._paused = False

    def pause(self) -> None:
        # An idle VM costs nothing, and ends by itself if its worker goes. But a restored one may
        # have programs that must not run while it waits. The watchdog would undo a cgroup's freeze.
        if self.origin == "snapshot":
            self._paused = True
            self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        if self._paused:
            self._paused = False
            self._signal(signal.SIGCONT)

    def checkpoint(self, folder: Path) -> None:
        self.resume()
        try:
            size = self._files.room_needed()
            with self.enclosure.disk.room_for(folder, size) as fits:
                if not fits:
                    raise CheckpointError(
                        f"saving the VM needs {size >> 20} MiB of the worker's disk; free some"
                    )
                self._files.prepare()
                with self._room_to_write(), self._at_our_cost(self._shape.cpus):
                    self._write(folder, Deadline(self._plan.save_timeout, self.now))
                self._files.finish(folder)
        except _FAULTS as error:
            cause = getattr(error, "strerror", None) or error
            raise CheckpointError(f"the VM could not be saved: {cause}") from None

    def destroy(self) -> None:
        super().destroy()
        self.jail.destroy()

    def _write(self, folder: Path, deadline: Deadline) -> None:
        with self._or_killed():
            self.jail.listen()
            self.stream.shutdown(socket.SHUT_RDWR)  # A frozen agent then dials again.
            waiting = machine.await_guest(self.jail, deadline, self.jail.password)
        with waiting:
            with self._or_killed():
                self.jail.api(deadline).patch("/vm", state="Paused")
                self.jail.listen()  # Anew, which drops whoever else has dialled.
            try:
                self._files.write(folder, deadline)
            except _FAULTS:
                with self._or_killed():
                    if not self.jail.api(deadline).answered:
                        raise
                    waiting.close()  # The VMM may not have got as far as resetting it.
                    self._go_on()
                raise
            with self._or_killed():
                self._go_on()

    def _go_on(self) -> None:
        deadline = Deadline(self._plan.save_timeout, self.now)
        self.jail.api(deadline).patch("/vm", state="Resumed")
        stream = machine.wake(self.jail, deadline)
        self.jail.stop_listening()
        with self._closing:
            old, self.stream = self.stream, stream
            old.close()

    @contextmanager
    def _or_killed(self) -> Iterator[None]:
        """Surrounds what leaves the VM of no use if it fails."""
        try:
            yield
        except _FAULTS as error:
            why = "it died"
            if isinstance(error, TimeoutError):
                why = "it took too long; on a slow host, raise GOLDCAGE_FIRECRACKER_START_TIMEOUT"
            elif isinstance(error, SandboxStartError):
                why = str(error)
            self.kill()
            raise CheckpointError(f"the VM was lost while it was being saved: {why}") from None

    @contextmanager
    def _room_to_write(self) -> Iterator[None]:
        """The pages that the VMM writes are charged to its cgroup until they reach the disk."""
        cgroup, plan = self.enclosure.cgroup, self._plan
        cgroup.limit(memory_bytes=(plan.host_mb + plan.memory_mb) << 20)
        try:
            yield
        finally:
            with suppress(OSError):  # It has been destroyed.
                cgroup.limit(memory_bytes=plan.host_mb << 20)

    def _signal(self, number: int) -> None:
        for pid in self.enclosure.cgroup.pids():
            with suppress(ProcessLookupError):
                os.kill(pid, number)
