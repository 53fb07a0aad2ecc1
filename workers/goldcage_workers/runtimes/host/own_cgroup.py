"""The cgroup that this process was started in, and its limits. Standard library only."""

import errno
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

LEAF = "goldcage-worker"
"""Where the worker goes under version 2, in which a cgroup holds processes or cgroups, not both."""
V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "pids", "freezer")
V2_CONTROLLERS = ("memory", "cpu", "pids")
_UNLIMITED = 1 << 60


@dataclass(frozen=True)
class OwnCgroup:
    """By controller: where it is mounted, and this process's folder in it."""

    version: int
    roots: dict[str, Path]
    folders: dict[str, Path]

    @classmethod
    def find(cls, proc: Path = Path("/proc/self")) -> "OwnCgroup":
        version, mounts = _mounts(proc)
        joined: dict[str, Path] = {}
        for line in (proc / "cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            joined |= dict.fromkeys(controllers.split(","), Path(name))
        roots, folders = {}, {}
        for controller, (shown, root) in mounts.items():
            path = joined.get(controller if version == 1 else "", shown)
            # A container may be shown only its own part of the tree.
            inside = path.is_relative_to(shown) and ".." not in path.parts
            folder = root / path.relative_to(shown) if inside else root
            roots[controller] = root
            folders[controller] = folder.parent if folder.name == LEAF else folder
        return cls(version, roots, folders)

    def memory(self) -> tuple[int, int] | None:
        """Returns the bytes that it may use, and those that are left; or None with no limit."""
        limit_file, used_file, prefix = (
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_")
            if self.version == 1
            else ("memory.max", "memory.current", "")
        )
        limits, left = [], []
        for folder in self._upwards("memory"):
            limit = read(folder, limit_file).strip()
            if limit.isdigit() and int(limit) < _UNLIMITED:
                stat = table(folder, "memory.stat")
                cached = sum(stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                limits.append(int(limit))
                left.append(int(limit) - int(read(folder, used_file) or 0) + cached)
        return (min(limits), max(0, min(left))) if limits else None

    def cpus(self) -> float:
        """Returns its quota of processors, which is infinite if it has none."""
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if self.version == 1 else ("cpu.max",)
        quotas = [math.inf]
        for folder in self._upwards("cpu"):
            words = b" ".join(read(folder, name) for name in names).split()
            if words and words[0].isdigit():
                quotas.append(int(words[0]) / int(words[1]))
        return min(quotas)

    def limited(self) -> bool:
        return self.memory() is not None or self.cpus() < math.inf

    def delegated(self) -> bool:
        """Says whether systemd has handed it over, as `Delegate=yes` does."""
        for name in ("trusted.delegate", "user.delegate"):
            with suppress(OSError):
                return os.getxattr(self.folders["memory"], name) == b"1"
        return False

    def can_hold_sandboxes(self) -> bool:
        offered = read(self.folders["memory"], "cgroup.controllers").decode().split()
        return self.version == 1 or set(V2_CONTROLLERS) <= set(offered)

    def _upwards(self, controller: str) -> Iterator[Path]:
        folder, root = self.folders[controller], self.roots[controller]
        return (each for each in (folder, *folder.parents) if each.is_relative_to(root))


@cache
def own_cgroup() -> OwnCgroup:
    """Raises `OSError` on a host that lacks a controller."""
    return OwnCgroup.find()


def cores() -> int:
    """Returns how many processors this process can keep busy."""
    count: float = len(os.sched_getaffinity(0))
    with suppress(OSError):
        count = min(count, own_cgroup().cpus())
    return math.ceil(count)


class Memory(NamedTuple):
    """The host's memory in bytes, as far as this process's cgroup allows."""

    total: int
    available: int
    limited: bool
    """Whether the total is a cgroup's limit."""


def host_memory() -> Memory:
    with open("/proc/meminfo", "rb") as file:
        words = file.read(256).split()
    total = int(words[words.index(b"MemTotal:") + 1]) << 10
    available = int(words[words.index(b"MemAvailable:") + 1]) << 10
    limit, left = total, available
    with suppress(OSError):  # A host with no cgroups is refused in other words.
        limit, left = own_cgroup().memory() or (limit, left)
    return Memory(min(total, limit), min(available, left), limited=limit < total)


def read(folder: Path, name: str) -> bytes:
    """Empty once the cgroup has been removed."""
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return b""
        raise


def table(folder: Path, name: str) -> dict[str, int]:
    words = read(folder, name).split()
    return {key.decode(): int(value) for key, value in zip(words[::2], words[1::2], strict=True)}


def _mounts(proc: Path) -> tuple[int, dict[str, tuple[Path, Path]]]:
    """Returns the version in charge, and by controller the cgroup that is mounted, and where."""
    found: dict[str, tuple[Path, Path]] = {}
    for line in (proc / "mountinfo").read_text().splitlines():
        mount, _, system = line.partition(" - ")
        shown, where = map(Path, mount.split()[3:5])
        kind, *_, options = system.split()
        if kind == "cgroup":
            found |= {name: (shown, where) for name in V1_CONTROLLERS if name in options.split(",")}
        elif kind == "cgroup2":
            offered = (where / "cgroup.controllers").read_text().split()
            if set(V2_CONTROLLERS) <= set(offered):
                return 2, dict.fromkeys(V2_CONTROLLERS, (shown, where))
    if len(found) < len(V1_CONTROLLERS):
        raise OSError(errno.ENOENT, f"not all of these are mounted: {', '.join(V1_CONTROLLERS)}")
    return 1, found
