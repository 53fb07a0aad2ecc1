"""Checks that this host can run VMs, and how far it follows Firecracker's production advice."""

import os
import platform
import shutil
from collections.abc import Iterable
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.firecracker.disks import PATH, TOOLS
from goldcage_workers.runtimes.firecracker.installation import MEND


def require_x86() -> None:
    if platform.machine() != "x86_64":
        raise HostError(f"high risk needs an x86-64 host, and this is {platform.machine()}")


def require_kvm(root: Path = Path("/")) -> None:
    require_x86()
    if not (root / "dev/kvm").exists():
        raise HostError(
            "this host has no /dev/kvm; use bare metal or turn on nested virtualisation "
            "(`make demo-firecracker` needs neither)"
        )


def require_tools() -> None:
    for tool, package in TOOLS.items():
        if not shutil.which(tool, path=PATH):
            raise HostError(f"{tool} is missing; install {package}, or {MEND}")


def require_room_for_jails(jails: Path, shared: Iterable[Path]) -> None:
    """Raises `HostError` unless jails can work in this folder.

    A jail holds device nodes, a copy of the VMM and hard links into `shared`.
    """
    existing = next(path for path in (jails, *jails.parents) if path.exists())
    if os.statvfs(existing).f_flag & (os.ST_NODEV | os.ST_NOEXEC):
        raise HostError(
            f"{existing} is mounted nodev or noexec, so no jail works there; "
            "put GOLDCAGE_HOME on another file system"
        )
    for folder in shared:
        if existing.stat().st_dev != folder.stat().st_dev:
            raise HostError(f"{existing} and {folder} must be on one file system; move one")


def advice(root: Path = Path("/")) -> list[str]:
    def read(path: str) -> str:
        try:
            return (root / path).read_text().strip()
        except OSError:
            return ""

    found = []
    if len(read("proc/swaps").splitlines()) > 1:
        found.append("swap is on, so guests' memory can reach the disk; run `swapoff -a`")
    if read("sys/kernel/mm/ksm/run") == "1":
        found.append(
            "KSM merges guests' pages, which is a side channel; write 2 to /sys/kernel/mm/ksm/run"
        )
    if read("sys/devices/system/cpu/smt/active") == "1":
        found.append("SMT lets guests share a core, which is a side channel; boot with `nosmt`")
    if "memory" not in read("sys/fs/cgroup/cgroup.controllers").split():
        found.append(
            "cgroup v1 makes restoring a VM slow; boot with `systemd.unified_cgroup_hierarchy=1`"
        )
    return found
