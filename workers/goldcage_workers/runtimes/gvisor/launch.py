"""The OCI bundle and the command line that start one gVisor sandbox."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldcage_workers.agent_link.greeting import environment
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.guest.action import SCRIPT_PATHS
from goldcage_workers.guest.boot import IMAGE_VARIABLE, PASSED_ARCHIVE, PASSED_FD, SYSTEM_VARIABLE
from goldcage_workers.guest.user import ROOT_CAPABILITIES
from goldcage_workers.guest.view import LAYERED
from goldcage_workers.images.interpreter import PYTHON
from goldcage_workers.images.packed import MOUNT
from goldcage_workers.images.store import Image
from goldcage_workers.runtimes.gvisor.erofs import AGENT, Root
from goldcage_workers.runtimes.gvisor.runsc import Runsc

CAPABILITIES = [
    f"CAP_{name}" for name in (*ROOT_CAPABILITIES, "MKNOD", "SYS_ADMIN", "SYS_RESOURCE")
]
"""The agent's, inside gVisor's kernel."""
STACK_BYTES = 128 << 20
"""gVisor sizes a stack by its limit as the program starts, up to this, and never grows it."""
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
"""runsc's own."""
_ROOT = "root.erofs"


@dataclass(frozen=True, kw_only=True)
class Launch:
    """All that decides how one sandbox is started."""

    runsc: Runsc
    shape: Shape
    folder: Path
    agent: Path
    """The agent's archive, alone in its folder."""
    base: Image
    """The agent runs from it. If the action has another image, that lies at `MOUNT`."""
    packed: Root | None
    """Without one, a gofer serves the images' folders."""

    @property
    def passes_agent(self) -> bool:
        """Whether the agent's archive goes in as a descriptor, in place of a read-only mount.

        The mount starts a gofer, which adds a fifth to a short action's CPU time.
        """
        return self.packed is not None and not self.runsc.needs_gofer

    @property
    def scratch_file(self) -> Path:
        """Where runsc keeps the pages of the scratch space."""
        return self.folder / "scratch" / f".gvisor.filestore.{self.folder.name}"

    @property
    def disks(self) -> dict[str, Path]:
        """As in `Sandbox`. They last as long as the folder."""
        names = self.packed.disks if self.packed else ()
        return {name: self.folder / f"{name}.erofs" for name in names}

    @property
    def served(self) -> dict[str, str]:
        """The digests of the images that its `disks` do not hold, by where they lie."""
        root = {} if self.packed else {"/": self.base.digest}
        other = self.shape.image.digest != self.base.digest or AGENT in self.disks
        return root | ({MOUNT: self.shape.image.digest} if other else {})

    def lay_out(self) -> None:
        """Fills the folder, in which the commands are to be run."""
        (self.folder / "scratch").mkdir()
        (self.folder / "config.json").write_text(json.dumps(self._spec()))
        if self.packed:
            _link(self.packed.path, self.folder / _ROOT)
            for name, path in self.disks.items():
                _link(self.packed.disks[name], path)

    def run(self, agent_fd: int) -> list[str]:
        """Returns the command that starts the sandbox, and lasts as long as it does."""
        passed = [f"--pass-fd={agent_fd}:{PASSED_FD}"] if self.passes_agent else []
        return self.command("run", f"--bundle={self.folder}", *passed)

    def command(self, *words: str) -> list[str]:
        """Returns one of runsc's commands, for this sandbox."""
        runsc = [str(self.runsc.path), f"--root={self.folder}/state", "--network=none"]
        runsc += ["--ignore-cgroups", "--file-access-mounts=exclusive", *self.runsc.flags]
        # With directfs, gVisor's kernel would keep the agent's capabilities on the host.
        return [*runsc, "--directfs=false", *words, self.folder.name]

    def _spec(self) -> dict[str, Any]:
        scratch = f"{self.folder}/scratch"
        mounts = [{"destination": "/tmp", "type": "bind", "source": scratch, "options": ["rw"]}]
        # These turn the mount into a tmpfs whose pages are kept in one file in that folder.
        hints = {
            "mount.scratch.source": scratch,
            "mount.scratch.type": "tmpfs",
            "mount.scratch.share": "container",
            "mount.scratch.options": f"rw,size={self.shape.disk_mb << 20}",
        }
        if self.packed:
            # A restore is refused unless this path is the same as before, whatever the host.
            hints |= {"rootfs.type": "erofs", "rootfs.source": f"/proc/self/cwd/{_ROOT}"}
        if self.passes_agent:
            archive = PASSED_ARCHIVE
        else:
            agent = {"destination": "/run", "source": str(self.agent.parent)}
            mounts.append({**agent, "type": "bind", "options": ["ro"]})
            archive = f"/run/{self.agent.name}"
        env = environment(self.base)
        if MOUNT in self.served:
            env[IMAGE_VARIABLE] = MOUNT
            if not self.packed:
                image = {"destination": MOUNT, "source": str(self.shape.image.rootfs)}
                mounts.append({**image, "type": "bind", "options": ["ro"]})
        if not self.shape.shared:
            env[SYSTEM_VARIABLE] = LAYERED
        env["PYTHONPATH"] = ":".join(filter(None, (archive, env.get("PYTHONPATH"))))
        return {
            "ociVersion": "1.0.0",
            "hostname": "sandbox",
            "root": {"path": str(self.base.rootfs), "readonly": True},
            "process": {
                "user": {"uid": 0, "gid": 0},
                "cwd": "/",
                "args": [PYTHON, SCRIPT_PATHS["python"]],
                "env": [f"{name}={value}" for name, value in env.items()],
                "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), CAPABILITIES),
                "rlimits": [{"type": "RLIMIT_STACK", "soft": STACK_BYTES, "hard": (1 << 64) - 1}],
                "noNewPrivileges": True,
            },
            "mounts": mounts,
            "annotations": {f"dev.gvisor.spec.{name}": value for name, value in hints.items()},
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "network", "ipc", "uts", "mount")]
            },
        }


def _link(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:  # It is on another file system.
        target.symlink_to(source.resolve())
