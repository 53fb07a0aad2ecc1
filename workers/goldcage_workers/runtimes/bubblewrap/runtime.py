"""Starts bubblewrap sandboxes, each under a supervisor that serves no other meanwhile."""

import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from pydantic import Field

from goldcage_core.config.settings import Section, Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_workers.agent_link.sandbox import Sandbox, Shape
from goldcage_workers.images.packed import tree
from goldcage_workers.images.store import BASE, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.bubblewrap import kit, seccomp
from goldcage_workers.runtimes.bubblewrap.jail_bases import TOOLS, JailBase, JailBases, Plan
from goldcage_workers.runtimes.bubblewrap.sandbox import BubblewrapSandbox
from goldcage_workers.runtimes.bubblewrap.supervisors import Kind, Supervisors
from goldcage_workers.runtimes.host.enclosures import Enclosures
from goldcage_workers.runtimes.host.loop_disk import PATH, LoopDisk


class BubblewrapSettings(Section):
    """The `[bubblewrap]` table of settings."""

    table = "bubblewrap"

    first_uid: int = Field(default=1_900_000_000, ge=65536, le=2_100_000_000)
    """The start of a range of user and group ids that nothing else on this host uses."""


class Bubblewrap(Runtime):
    """The low-risk runtime, which gives each action new namespaces on the host's kernel."""

    name = "bubblewrap"
    risk = Risk.LOW

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        first_uid = BubblewrapSettings.load().first_uid
        self._images = ImageStore(settings.home)
        self._enclosures = Enclosures(settings.home, self.name)
        self._jail_bases = JailBases(
            lambda plan: JailBase(plan, self._enclosures.folder, first_uid)
        )
        self._supervisors = Supervisors(self._enclosures, self._jail_bases)
        self._lock = threading.Lock()
        self._kit: kit.Kit | None = None

    def check(self) -> list[str]:
        _find_bwrap()
        for tool in TOOLS:
            if not shutil.which(tool, path=PATH):
                raise HostError(f"{tool} is not installed; install util-linux and mount")
        seccomp.program()
        LoopDisk.check()
        Enclosures.check()
        with suppress(OSError):
            if int(Path("/proc/sys/user/max_user_namespaces").read_text()) > 0:
                return []
        raise HostError("user namespaces are off; run `sysctl user.max_user_namespaces=10000`")

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("bubblewrap did not start"):
            return self._start(shape)

    def sweep(self) -> int:
        self._supervisors.drop_stale()
        self._jail_bases.drop_stale()
        return self._enclosures.sweep()

    def close(self) -> None:
        self._supervisors.close()
        self._enclosures.close()
        self._jail_bases.close()

    def _start(self, shape: Shape) -> Sandbox:
        found = self._prepared()
        image, base = shape.image, self._images.get(BASE)
        plan = Plan(
            image=tree(image),
            base=base.rootfs,
            agent=found.folder,
            disk_mb=shape.disk_mb,
            inodes=(image.rootfs.stat().st_ino, base.rootfs.stat().st_ino),
        )
        kind = Kind(
            plan=plan,
            env=image.env,
            memory_mb=shape.memory_mb,
            cpus=shape.cpus,
            max_processes=shape.max_processes,
        )
        supervisor = self._supervisors.take(kind, shape, base, found)
        try:
            return BubblewrapSandbox(self._supervisors, supervisor, shape, base)
        except OSError:
            self._supervisors.keep(supervisor)
            raise

    def _prepared(self) -> kit.Kit:
        with self._lock:
            if self._kit is None:
                self._kit = kit.lay_out(self._enclosures.folder / "kit", _find_bwrap())
            return self._kit


def _find_bwrap() -> str:
    if not (found := shutil.which("bwrap")):
        raise HostError("bubblewrap is not installed; run `sudo goldcage setup`")
    return os.path.realpath(found)
