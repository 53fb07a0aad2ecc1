"""Chooses how each VM starts: from a template where it can, and by a cold boot where not."""

import logging
import shutil
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.agent_link.task import NullSink, Task
from goldcage_workers.images.store import BASE, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.firecracker import host, machine
from goldcage_workers.runtimes.firecracker.api import Deadline
from goldcage_workers.runtimes.firecracker.blueprint import Blueprint, compatibility, disks_of
from goldcage_workers.runtimes.firecracker.image_files import ImageFiles
from goldcage_workers.runtimes.firecracker.installation import Installation, state_folder
from goldcage_workers.runtimes.firecracker.jail import Jail
from goldcage_workers.runtimes.firecracker.microvm import MicroVm
from goldcage_workers.runtimes.firecracker.settings import FirecrackerSettings
from goldcage_workers.runtimes.firecracker.templates import Templates
from goldcage_workers.runtimes.host.enclosures import Enclosures

COLD_SECONDS = 300
"""How long a blueprint boots cold after its template has failed twice running."""
log = logging.getLogger(__name__)


class BootError(SandboxStartError):
    """Raised when the guest did not boot, so there is nothing to fall back on."""


class Firecracker(Runtime):
    """The high-risk runtime, which gives each action a microVM."""

    name = "firecracker"
    risk = Risk.HIGH
    checkpoints = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._options = FirecrackerSettings.load()
        self._state = state_folder(settings.home)
        self._images = ImageStore(settings.home)
        self._enclosures = Enclosures(settings.home, self.name)
        # Whoever holds a template's lock may need a timeout each to boot, save and try it.
        self._templates = Templates(
            self._state / "snapshots", self._options.max_snapshots, 3 * self._options.start_timeout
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
            disks = disks_of(shape.image, self._images.get(BASE))
            plan = Blueprint.of(shape, installation, disks, self._options)
            return self._from_template(shape, plan) or self._cold(shape, plan)

    def compatibility(self) -> str:
        return compatibility(Installation.load(self.settings.home).folder)

    def restore(self, shape: Shape, folder: Path, disks: Mapping[str, Path]) -> Sandbox:
        with self._enclosures.starting("cannot restore a VM"):
            if disks.keys() - {"image"} != {"base"}:
                raise SandboxStartError("cannot restore a VM: these are not the disks of one")
            plan = Blueprint.of(shape, Installation.load(self.settings.home), disks, self._options)
            with self._jail("restore", plan.save_timeout) as (jail, deadline):
                machine.restore(jail, plan, folder, deadline)
                return self._woken(jail, shape, plan, deadline, "snapshot")

    def sweep(self) -> int:
        self._templates.tidy()
        return self._enclosures.sweep()

    def close(self) -> None:
        self._closed = True
        self._enclosures.close()

    def _from_template(self, shape: Shape, plan: Blueprint) -> MicroVm | None:
        key = plan.key
        failures, last = self._failures.get(key, (0, 0))
        resting = failures > 1 and time.monotonic() < last + COLD_SECONDS
        if resting or not self._options.max_snapshots:
            return None

        def build(folder: Path) -> None:
            self._take_template(plan, folder)
            self._try_template(shape, plan, folder)

        template = None
        try:
            template = self._templates.get(key, build)
            with self._jail("restore") as (jail, deadline):
                machine.restore(jail, plan, template, deadline)
                vm = self._woken(jail, shape, plan, deadline, "template")
        except BootError:
            raise
        except (SandboxStartError, OSError) as error:
            if self._closed:
                # Closing killed the VM; the template is not to blame.
                raise SandboxStartError("the runtime is closed") from None
            log.warning("booting cold, as template %s failed: %s", key, error)
            self._failures[key] = (failures + 1, time.monotonic())
            if template:
                self._templates.discard(template)
            return None
        self._failures.pop(key, None)
        return vm

    def _cold(self, shape: Shape, plan: Blueprint) -> MicroVm:
        with self._jail("boot") as (jail, deadline):
            machine.boot(jail, plan, deadline)
            return self._woken(jail, shape, plan, deadline, "boot")

    def _take_template(self, plan: Blueprint, folder: Path) -> None:
        """This VM is never woken, so no tenant's data and no seed is ever in it."""
        # Firecracker writes out all of the guest's memory, used or not, before it is made sparse.
        if shutil.disk_usage(folder).free < 2 * (plan.memory_mb << 20):
            raise SandboxStartError(f"saving it needs {2 * plan.memory_mb} MiB of free disk")
        try:
            with self._jail("boot") as (jail, deadline):
                machine.boot(jail, plan, deadline, for_template=True)
                waiting = machine.await_guest(jail, deadline)
        except SandboxStartError as error:
            raise BootError(str(error)) from None
        try:
            with waiting, self._attempt(jail, "save its template") as deadline:
                files = ImageFiles(jail, plan, diffs=False)
                jail.api(deadline).patch("/vm", state="Paused")
                files.write(folder, deadline)
                files.finish(folder)
        finally:
            jail.destroy()

    def _try_template(self, shape: Shape, plan: Blueprint, folder: Path) -> None:
        """A guest can wake and greet, yet hang at its first action, and so would every clone."""
        with self._jail("run a trial action") as (jail, deadline), ExitStack() as stack:
            machine.restore(jail, plan, folder, deadline)
            vm = self._woken(jail, shape, plan, deadline, "template")
            stack.callback(vm.destroy)
            vm.hold_until(time.monotonic() + deadline.left())
            # A folder cannot be run, so this needs no program of the image's, and starts none.
            task = Task(kind="command", args=["/"], timeout=plan.start_timeout)
            with suppress(InvalidAction):
                if (ended := exchange.run(vm, task, NullSink()).status) != Status.FAILED:
                    raise SandboxStartError(f"it ended {ended}")

    def _woken(
        self, jail: Jail, shape: Shape, plan: Blueprint, deadline: Deadline, origin: machine.Origin
    ) -> MicroVm:
        with ExitStack() as on_failure:
            stream = on_failure.enter_context(machine.wake(jail, deadline))
            if origin != "snapshot":
                greet(stream, shape, timeout=deadline.left())
            jail.seal()
            # Only now, so that a small share of a processor does not slow the start.
            jail.enclosure.cgroup.limit(cpus=shape.cpus)
            on_failure.pop_all()
        return MicroVm(jail, stream, shape, plan, origin)

    @contextmanager
    def _jail(self, aim: str, timeout: float = 0) -> Iterator[tuple[Jail, Deadline]]:
        jail = Jail(self._enclosures.create(), self._state, self._options.first_uid)
        with self._attempt(jail, aim, timeout) as deadline:
            yield jail, deadline

    @contextmanager
    def _attempt(self, jail: Jail, aim: str, timeout: float = 0) -> Iterator[Deadline]:
        """Gives a deadline. On any failure, destroys the jail and says what went wrong."""
        timeout = timeout or self._options.start_timeout
        deadline = Deadline(timeout)
        try:
            yield deadline
        except (SandboxStartError, OSError, subprocess.TimeoutExpired) as error:
            cause = f": {error}"
            if deadline.passed:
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
