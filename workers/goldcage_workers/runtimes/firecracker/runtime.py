"""Chooses how each VM starts: from a snapshot where it can, and by a cold boot where not."""

import logging
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.images.store import BASE, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.firecracker import host, machine
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint
from goldcage_workers.runtimes.firecracker.installation import Installation, state_folder
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings
from goldcage_workers.runtimes.firecracker.snapshots import Snapshots
from goldcage_workers.runtimes.host.enclosures import EnclosedSandbox, Enclosures
from goldcage_workers.runtimes.host.scratch import Scratch

COLD_SECONDS = 300
"""How long a blueprint boots cold after its snapshot has failed twice running."""
log = logging.getLogger(__name__)


class BootError(SandboxStartError):
    """Raised when the guest did not boot, so there is nothing to fall back on."""


class MicroVm(EnclosedSandbox):
    """A sandbox that is one Firecracker VM in its jail."""

    def __init__(self, jail: Jail, stream: socket.socket, *, restored: bool) -> None:
        super().__init__(jail.enclosure, stream, Scratch(jail.root / "scratch"))
        self.jail = jail
        self.restored = restored

    def destroy(self) -> None:
        super().destroy()
        self.jail.destroy()


class Firecracker(Runtime):
    """The high-risk runtime, which gives each action a microVM."""

    name = "firecracker"
    risk = Risk.HIGH

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._options = FirecrackerSettings.load()
        self._state = state_folder(settings.home)
        self._images = ImageStore(settings.home)
        self._enclosures = Enclosures(settings.home, self.name)
        # Whoever holds a snapshot's lock may need one timeout to boot and one to save.
        self._snapshots = Snapshots(
            self._state / "snapshots", self._options.max_snapshots, 2 * self._options.start_timeout
        )
        self._failures: dict[str, tuple[int, float]] = {}
        self._closed = False

    def check(self) -> list[str]:
        host.require_kvm()
        self._enclosures.check()
        Installation.load(self.settings.home)
        host.require_tools()
        shared = (self._state, self._images.get(BASE).rootfs.parent)
        host.require_room_for_jails(self.settings.home.absolute() / "run", shared)
        return host.advice()

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("cannot start a VM"):
            installation = Installation.load(self.settings.home)
            base = self._images.get(BASE)
            plan = Blueprint.of(shape, installation, base, self._options)
            return self._from_snapshot(shape, plan) or self._cold(shape, plan)

    def sweep(self) -> int:
        self._snapshots.tidy()
        return self._enclosures.sweep()

    def close(self) -> None:
        self._closed = True
        self._enclosures.close()

    def _from_snapshot(self, shape: Shape, plan: Blueprint) -> MicroVm | None:
        key = plan.key
        failures, last = self._failures.get(key, (0, 0))
        resting = failures > 1 and time.monotonic() < last + COLD_SECONDS
        if resting or not self._options.max_snapshots:
            return None
        snapshot = None
        try:
            snapshot = self._snapshots.get(key, lambda folder: self._take_snapshot(plan, folder))
            with self._jail("restore") as (jail, deadline):
                machine.restore(jail, plan, snapshot, deadline)
                vm = self._greeted(jail, shape, deadline, restored=True)
        except BootError:
            raise
        except (SandboxStartError, OSError) as error:
            if self._closed:
                # Closing killed the VM; the snapshot is not to blame.
                raise SandboxStartError("the runtime is closed") from None
            log.warning("booting cold, as snapshot %s failed: %s", key, error)
            self._failures[key] = (failures + 1, time.monotonic())
            if snapshot:
                self._snapshots.discard(snapshot)
            return None
        self._failures.pop(key, None)
        return vm

    def _cold(self, shape: Shape, plan: Blueprint) -> MicroVm:
        with self._jail("boot") as (jail, deadline):
            machine.boot(jail, plan, deadline)
            return self._greeted(jail, shape, deadline, restored=False)

    def _take_snapshot(self, plan: Blueprint, folder: Path) -> None:
        """This VM is never woken, so no tenant's data and no seed is ever in it."""
        # Firecracker writes out all of the guest's memory, used or not, before it is made sparse.
        if shutil.disk_usage(folder).free < 2 * (plan.memory_mb << 20):
            raise SandboxStartError(f"saving it needs {2 * plan.memory_mb} MiB of free disk")
        try:
            with self._jail("boot") as (jail, deadline):
                machine.boot(jail, plan, deadline, for_snapshot=True)
                machine.await_guest(jail, deadline)
        except SandboxStartError as error:
            raise BootError(str(error)) from None
        try:
            with self._attempt(jail, "save its snapshot") as deadline:
                machine.take_snapshot(jail, folder, deadline)
        finally:
            jail.destroy()

    def _greeted(self, jail: Jail, shape: Shape, deadline: float, *, restored: bool) -> MicroVm:
        stream = machine.wake(jail, deadline)
        greet(stream, shape, timeout=max(deadline - time.monotonic(), 0.001))
        jail.seal(deadline)
        # Only now, so that a small share of a processor does not slow the start.
        jail.enclosure.cgroup.limit(cpus=shape.cpus)
        return MicroVm(jail, stream, restored=restored)

    @contextmanager
    def _jail(self, aim: str) -> Iterator[tuple[Jail, float]]:
        jail = Jail(self._enclosures.create(), self._state, self._options.first_uid)
        with self._attempt(jail, aim) as deadline:
            yield jail, deadline

    @contextmanager
    def _attempt(self, jail: Jail, aim: str) -> Iterator[float]:
        """Gives a deadline. On any failure, destroys the jail and says what went wrong."""
        timeout = self._options.start_timeout
        deadline = time.monotonic() + timeout
        try:
            yield deadline
        except (SandboxStartError, OSError, subprocess.TimeoutExpired) as error:
            cause = f": {error}"
            if time.monotonic() >= deadline:
                cause = (
                    f" within {timeout:g} s; KVM may not work on this host, "
                    "and if it is only slow, raise GOLDCAGE_FIRECRACKER_START_TIMEOUT"
                )
            elif isinstance(error, ConnectionError | FileNotFoundError) and jail.exited():
                cause = ": Firecracker exited"
            if words := jail.last_words():
                cause += f" (console: {words})"
            jail.destroy()
            raise SandboxStartError(f"the VM did not {aim}{cause}") from None
        except BaseException:
            jail.destroy()
            raise
