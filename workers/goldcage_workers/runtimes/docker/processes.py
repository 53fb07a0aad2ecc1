"""Finds, checks and moves a container's processes on the host. Nothing inside it is asked."""

import os
from contextlib import suppress
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.host.cgroups import Cgroup, make_expendable


def _find(container: str) -> list[int]:
    """Lists a container's processes. Every cgroup driver puts its id in its cgroup's name."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{name}/cgroup", "rb", buffering=0) as file:
            if container.encode() in file.readall():
                found.append(int(name))
    return found


def verify(container: str, runtime: str) -> bool:
    """Checks that a container runs under gVisor with its own network, or raises `HostError`.

    Returns False if none of its processes is found.
    """
    commands = []
    for pid in _find(container):
        with suppress(OSError):
            commands.append(Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0"))
    if not commands:
        return False
    kernels = [command for command in commands if command[0] == b"runsc-sandbox"]
    if not kernels:
        raise HostError(
            f"Docker's runtime {runtime!r} is not gVisor, so the container is on the host's "
            "kernel; point that runtime at runsc in daemon.json"
        )
    if any(b"--network=host" in command for command in kernels):
        raise HostError(
            f"Docker's runtime {runtime!r} uses the host's network stack; "
            "give it --network=none in daemon.json"
        )
    return True


def adopt(container: str, cgroup: Cgroup) -> None:
    """Moves a container into an enclosure's cgroup, where the watchdog can end it by itself."""
    moved: set[int] = set()
    # One may fork before its turn comes.
    while new := set(_find(container)) - moved:
        for pid in new:
            with suppress(OSError):  # It has ended.
                make_expendable(pid)
            for folder in set(cgroup.paths.values()):
                with suppress(ProcessLookupError), open(folder / "cgroup.procs", "wb", 0) as file:
                    file.write(b"%d" % pid)
        moved |= new
