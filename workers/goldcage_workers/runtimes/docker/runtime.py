"""Starts gVisor sandboxes through Docker, then holds each in an enclosure like any other."""

import socket
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_core.errors import HostError
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.guest.action import SCRIPT_PATHS
from goldcage_workers.guest.boot import IMAGE_VARIABLE, OUT_VARIABLE, SYSTEM_VARIABLE
from goldcage_workers.guest.view import HOSTS_HALVES, READ_ONLY, WRITABLE
from goldcage_workers.images.packed import tree
from goldcage_workers.images.store import BASE, Image, ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.runtimes.docker import processes
from goldcage_workers.runtimes.docker.attachment import Attachment
from goldcage_workers.runtimes.docker.daemon import Daemon
from goldcage_workers.runtimes.docker.layer import layered
from goldcage_workers.runtimes.gvisor import agent_archive, launch
from goldcage_workers.runtimes.gvisor.sandbox import GvisorSandbox, confine
from goldcage_workers.runtimes.host.enclosures import Enclosure, Enclosures
from goldcage_workers.runtimes.host.loop_disk import LoopDisk

_FOLDER = "gvisor-docker"
_START_PATIENCE = 120
_LEAST_MB = 128
_COMMAND = ["/usr/bin/python3", SCRIPT_PATHS["python"]]
_VARIABLES = {
    "PYTHONPATH": f"/agent/{agent_archive.NAME}",
    IMAGE_VARIABLE: "/image",
    OUT_VARIABLE: "1",
}


class DockerSandbox(GvisorSandbox):
    """A gVisor sandbox that also owns a container and its scratch disk."""

    def __init__(
        self,
        enclosure: Enclosure,
        stream: socket.socket,
        disk: LoopDisk,
        shape: Shape,
        rest: ExitStack,
        base: Image,
    ) -> None:
        super().__init__(enclosure, stream, disk, shape)
        self._rest = rest
        self._images = [shape.image, base]  # Their files stay for as long as they are held.
        self._destroying = threading.Lock()

    def destroy(self) -> None:
        with self._destroying, self._rest:
            super().destroy()
            self._images = []


class GvisorDocker(Runtime):
    """The medium-risk runtime that has Docker start runsc."""

    name = "gvisor"
    risk = Risk.MEDIUM
    shares_kernel = True

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._daemon = Daemon()
        self._images = ImageStore(settings.home)
        self._enclosures = Enclosures(settings.home, _FOLDER)
        self._live: set[Sandbox] = set()
        self._agent = agent_archive.AgentArchive(self._enclosures)

    def check(self) -> list[str]:
        Enclosures.check()
        LoopDisk.check()
        return self._daemon.check()

    def start(self, shape: Shape) -> Sandbox:
        with self._enclosures.starting("gVisor did not start through Docker"):
            return self._start(shape)

    def sweep(self) -> int:
        # A container removes itself when it stops, so those that are left mostly never started.
        removed = self._enclosures.sweep()
        with suppress(HostError):  # `check` reports a daemon that does not answer.
            orphans = self._daemon.orphans(self.settings.home.absolute() / "run" / _FOLDER)
            for container in orphans:
                self._daemon.remove(container)
            return max(removed, len(orphans))
        return removed

    def close(self) -> None:
        self._enclosures.close()
        for sandbox in self._live.copy():
            sandbox.destroy()
        self._daemon.close()

    def _start(self, shape: Shape) -> Sandbox:
        daemon, base = self._daemon, self._images.get(BASE)
        with ExitStack() as stack:
            enclosure = self._enclosures.create()
            stack.callback(enclosure.destroy)
            disk = LoopDisk(enclosure.folder, shape.disk_mb)
            stack.callback(disk.close)
            with layered(tree(shape.image), disk, daemon.pid()) as (system, upper, scratch):
                read_only = {"/usr": base.rootfs / "usr", "/agent": self._agent.path.parent}
                writable = {"/tmp": scratch}
                (read_only if shape.shared else writable)["/image"] = system
                if not shape.shared:  # By these, a session that is saved finds what it changed.
                    read_only |= zip(HOSTS_HALVES, (upper, shape.image.rootfs), strict=True)
                env = _VARIABLES | {SYSTEM_VARIABLE: READ_ONLY if shape.shared else WRITABLE}
                config = _host_config(read_only, writable)
                # gVisor shows this as its total. It limits only the start, which needs some room.
                config["Memory"] = max(shape.memory_mb, _LEAST_MB) << 20
                container = daemon.create(enclosure.folder, _COMMAND, env, config)
                stack.callback(daemon.remove, container)
                attachment = Attachment(daemon.attach(container))
                stack.callback(attachment.close)
                daemon.start(container)
            # Only our own agent has run so far, and it has been told nothing of an action.
            gvisor_seen = processes.verify(container, daemon.runtime)
            try:
                greet(attachment.stream, shape, _START_PATIENCE)
            except SandboxStartError as error:
                raise HostError(attachment.complaint or str(error)) from None
            if not gvisor_seen:
                raise HostError(
                    "the container's processes are not in sight; run the worker on Docker's own "
                    "host, outside any container, and do not give runsc --ignore-cgroups"
                )
            processes.adopt(container, enclosure.cgroup)
            confine(enclosure.cgroup, shape)
            enclosure.cgroup.limit(cpus=shape.cpus)
            rest = stack.pop_all()
        sandbox = DockerSandbox(enclosure, attachment.stream, disk, shape, rest, base)
        self._live.add(sandbox)
        rest.callback(self._live.discard, sandbox)
        return sandbox


def _host_config(read_only: dict[str, Path], writable: dict[str, Path]) -> dict[str, Any]:
    return {
        "Mounts": [
            {"Type": "bind", "Source": str(source), "Target": path, "ReadOnly": path in read_only}
            for path, source in (read_only | writable).items()
        ],
        "NetworkMode": "none",
        "ReadonlyRootfs": True,
        "AutoRemove": True,
        "Init": False,
        "CapDrop": ["ALL"],
        # A daemon that lacks this one itself refuses to give it.
        "CapAdd": [name for name in launch.CAPABILITIES if name != "CAP_SYS_RESOURCE"],
        "Ulimits": [{"Name": "stack", "Soft": launch.STACK_BYTES, "Hard": -1}],
        "SecurityOpt": ["no-new-privileges"],
        # The stream holds the tenant's data, which no log driver may keep.
        "LogConfig": {"Type": "none"},
    }
