"""Shows programs the sandbox's own memory and processors, where they look for them.

All of it is only for show. The limits themselves are held from outside.
"""

import os

from . import linux
from .view import View

CGROUPS = "/sys/fs/cgroup"
ONLINE = "/sys/devices/system/cpu/online"
PERIOD = 100_000

_FLAGS = linux.NO_SUID | linux.NO_DEV


def show_cgroup(view: View, cgroup: str) -> None:
    """For a virtual machine, which has its own processors, and a real cgroup for the action."""
    linux.bind(cgroup, view.root + CGROUPS)
    linux.remount(view.root + CGROUPS, _FLAGS | linux.READ_ONLY)


def show_on_gvisor(view: View, init: int, memory_mb: int, cpus: float) -> None:
    """gVisor has been told its memory, but may have more processors than the action does."""
    count, folder = processors(cpus), view.root + CGROUPS
    if len(os.sched_getaffinity(0)) > count:
        os.sched_setaffinity(init, range(count))  # It confines nothing on the host.
        view.cover(ONLINE, online(count))
        view.cover("/proc/cpuinfo", cpuinfo(count))
    linux.mount("cgroups", folder, "tmpfs", _FLAGS, "mode=755")
    limits = version_1_limits(memory_mb, cpus)
    with open("/proc/self/cgroup", "rb", buffering=0) as file:  # Under Docker, it is not the root.
        own = file.read(4096).partition(b":memory:")[2].split()[0].decode()
    # Java reads none of them unless it finds all four.
    for controller in "cpu", "cpuacct", "cpuset", "memory":
        place = f"{folder}/{controller}"
        os.mkdir(place)
        if controller not in limits:
            linux.mount("cgroup", place, "cgroup", _FLAGS | linux.READ_ONLY, controller)
            continue
        linux.mount("cgroup", place, "cgroup", _FLAGS, controller)
        name, value = limits[controller]
        for group in {"/", own}:
            fd = os.open(f"{place}{group}/{name}", os.O_WRONLY)
            os.write(fd, value)
            os.close(fd)
        linux.remount(place, _FLAGS | linux.READ_ONLY)


def version_1_limits(memory_mb: int, cpus: float) -> dict[str, tuple[str, bytes]]:
    """Returns by controller the file that has its limit, and what that says."""
    return {
        "memory": ("memory.limit_in_bytes", b"%d\n" % (memory_mb << 20)),
        "cpu": ("cpu.cfs_quota_us", b"%d\n" % round(cpus * PERIOD)),
    }


def processors(cpus: float) -> int:
    return min(-int(-cpus // 1), len(os.sched_getaffinity(0)))


def online(count: int) -> bytes:
    return b"0-%d\n" % (count - 1) if count > 1 else b"0\n"


def cpuinfo(count: int) -> bytes:
    with open("/proc/cpuinfo", "rb", buffering=0) as file:
        return b"\n\n".join(file.readall().strip().split(b"\n\n")[:count]) + b"\n\n"
