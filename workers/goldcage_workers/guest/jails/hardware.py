"""Shows a jail its own memory and processors in plain files, as the kernel's describe the host."""

import os

from .. import linux
from ..hardware import CGROUPS, ONLINE, PERIOD, cpuinfo, online, processors, version_1_limits
from ..view import View

IN_PROC = ("/proc/cpuinfo", "/proc/meminfo")
"""What `show` covers, and each jail must cover again in its own /proc."""

_FREE = (b"MemTotal", b"MemFree", b"MemAvailable")
_EMPTY = (b"Buffers", b"Cached", b"Active", b"Inactive", b"SwapTotal", b"SwapFree", b"Shmem")


def show(view: View, memory_mb: int, cpus: float) -> None:
    count, limits = processors(cpus), version_1_limits(memory_mb, cpus)
    sizes = dict.fromkeys(_FREE, memory_mb << 10) | dict.fromkeys(_EMPTY, 0)
    view.cover("/proc/meminfo", b"".join(b"%s: %d kB\n" % each for each in sizes.items()))
    view.cover("/proc/cpuinfo", cpuinfo(count))
    # In both versions, as programs choose one by /proc/self/cgroup, which is the host's.
    files = {f"{CGROUPS}/{name}/{file}": value for name, (file, value) in limits.items()} | {
        f"{CGROUPS}/cpu/cpu.cfs_period_us": b"%d\n" % PERIOD,
        f"{CGROUPS}/memory/memory.soft_limit_in_bytes": limits["memory"][1],
        f"{CGROUPS}/cpu.max": b"%d %d\n" % (round(cpus * PERIOD), PERIOD),
        f"{CGROUPS}/memory.max": limits["memory"][1],
        f"{CGROUPS}/memory.high": b"max\n",
        ONLINE: online(count),
    }
    flags = linux.NO_SUID | linux.NO_DEV | linux.NO_ACCESS_TIMES
    linux.mount("sys", f"{view.root}/sys", "tmpfs", flags, "mode=755")
    for path, content in files.items():
        os.makedirs(os.path.dirname(view.root + path), exist_ok=True)
        with open(view.root + path, "wb") as file:
            file.write(content)
    linux.remount(f"{view.root}/sys", flags | linux.READ_ONLY)
