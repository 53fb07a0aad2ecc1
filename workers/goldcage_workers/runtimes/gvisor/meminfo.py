"""Tells runsc how much memory a sandbox has, for its /proc/meminfo and `sysinfo`.

runsc has no flag for that. It takes the figure from a cgroup that it manages, or else from
/proc/meminfo, so it is started where that file is one of ours.
"""

import ctypes
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_NEW_MOUNT_NAMESPACE = 0x20000
_BIND, _RECURSIVE, _SLAVE = 1 << 12, 1 << 14, 1 << 19
_libc = ctypes.CDLL(None, use_errno=True)


def with_total(memory_mb: int, folder: Path, spawn: Callable[[], T]) -> T:
    """Calls `spawn` on a thread with a mount namespace of its own, for its child to inherit."""
    meminfo = folder / "meminfo"
    meminfo.write_text(f"MemTotal: {memory_mb << 10} kB\n")
    (folder / "proc").mkdir()

    def enter_and_spawn() -> T:
        _check(_libc.unshare(_NEW_MOUNT_NAMESPACE))
        _mount("none", "/", _RECURSIVE | _SLAVE)  # So that nothing mounted here reaches the host.
        # Linux lets gVisor mount a /proc of its own only if one is in sight with nothing covered.
        _mount("/proc", folder / "proc", _BIND)
        _mount(meminfo, "/proc/meminfo", _BIND)
        return spawn()

    with ThreadPoolExecutor(1, "goldcage-spawn") as thread:
        return thread.submit(enter_and_spawn).result()


def _mount(source: str | Path, target: str | Path, flags: int) -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _check(_libc.mount(*paths, None, ctypes.c_ulong(flags), None))


def _check(result: int) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, f"no mount namespace for runsc: {os.strerror(number)}")
