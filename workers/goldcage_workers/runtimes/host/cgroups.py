"""One cgroup for each sandbox, under version 1 or 2. Standard library only, for the watchdog."""

import errno
import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

PARENT = "goldcage"
_PERIOD_MICROSECONDS = 100_000
_V1_CONTROLLERS = ("memory", "cpu", "cpuacct", "pids", "freezer")
_V2_CONTROLLERS = ("memory", "cpu", "pids")


@cache
def hierarchies() -> tuple[int, dict[str, Path]]:
    """Returns the cgroup version in charge of this host, and where each controller is mounted."""
    found: dict[str, Path] = {}
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, where, kind, options, *_ = line.split()
        if kind == "cgroup":
            found |= {name: Path(where) for name in _V1_CONTROLLERS if name in options.split(",")}
        elif kind == "cgroup2":
            offered = Path(where, "cgroup.controllers").read_text().split()
            if set(_V2_CONTROLLERS) <= set(offered):
                return 2, dict.fromkeys(_V2_CONTROLLERS, Path(where))
    if len(found) < len(_V1_CONTROLLERS):
        raise OSError(errno.ENOENT, f"not all of these are mounted: {', '.join(_V1_CONTROLLERS)}")
    return 1, found


def make_parent() -> None:
    version, roots = hierarchies()
    for root in set(roots.values()):
        (root / PARENT).mkdir(exist_ok=True)
        if version == 2:
            for folder in (root, root / PARENT):
                _write(folder, "cgroup.subtree_control", "+memory +cpu +pids")


class Cgroup:
    """One sandbox's cgroup: its limits, its usage and its killing.

    A name is all the state there is, so any process can clean up after any other.
    """

    def __init__(self, name: str) -> None:
        self.version, roots = hierarchies()
        self.paths = {controller: root / PARENT / name for controller, root in roots.items()}
        self._folders = sorted(set(self.paths.values()))

    def create(self) -> None:
        for folder in self._folders:
            folder.mkdir()

    def limit(
        self, *, memory_bytes: int | None = None, cpus: float | None = None, pids: int | None = None
    ) -> None:
        memory, cpu = self.paths["memory"], self.paths["cpu"]
        if memory_bytes is not None and self.version == 1:
            _write(memory, "memory.limit_in_bytes", memory_bytes)
            with suppress(FileNotFoundError):  # The kernel does not account for swap.
                _write(memory, "memory.memsw.limit_in_bytes", memory_bytes)
            _write(memory, "memory.swappiness", 0)
        elif memory_bytes is not None:
            _write(memory, "memory.max", memory_bytes)
            _write(memory, "memory.oom.group", 1)
            with suppress(FileNotFoundError):
                _write(memory, "memory.swap.max", 0)
        if cpus is not None:
            quota = max(1000, round(cpus * _PERIOD_MICROSECONDS))
            if self.version == 1:
                _write(cpu, "cpu.cfs_quota_us", quota)
            else:
                _write(cpu, "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        if pids is not None:
            _write(self.paths["pids"], "pids.max", pids)

    def wrap(self, argv: list[str]) -> list[str]:
        """Returns a command that joins this cgroup and only then becomes `argv`."""
        # Moving one thread, as `tasks` does, avoids a lock that stalls every fork on the host.
        entry = "tasks" if self.version == 1 else "cgroup.procs"
        script = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit 125; shift; done; shift; exec "$@"'
        return [
            "/bin/sh",
            "-c",
            script,
            "sh",
            *(f"{f}/{entry}" for f in self._folders),
            "--",
            *argv,
        ]

    def pids(self) -> list[int]:
        return [int(pid) for pid in _read(self.paths["pids"], "cgroup.procs").split()]

    def threads(self) -> list[int]:
        name = "tasks" if self.version == 1 else "cgroup.threads"
        return [int(thread) for thread in _read(self.paths["pids"], name).split()]

    def kill(self) -> None:
        """Kills every process inside, without waiting. Nothing can be forked inside afterwards."""
        with suppress(OSError):
            _write(self.paths["pids"], "pids.max", 0)
        with suppress(OSError):
            # Dying takes CPU time too.
            quota = ("cpu.cfs_quota_us", -1) if self.version == 1 else ("cpu.max", "max")
            _write(self.paths["cpu"], quota[0], quota[1])
        if self.version == 2:
            with suppress(OSError):  # Linux 5.14 and later.
                return _write(self.paths["pids"], "cgroup.kill", 1)
        pids = self.pids()
        # All stop first, or an agent could report its action's death as the action's own ending.
        for number in signal.SIGSTOP, signal.SIGKILL:
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
        return self.freeze(False)  # Under version 1, a frozen process does not die.

    def freeze(self, frozen: bool) -> None:
        """Suspends every process inside, in a way that none can see or undo; or lets them go on."""
        with suppress(OSError):  # It has been removed.
            if self.version == 1:
                _write(self.paths["freezer"], "freezer.state", "FROZEN" if frozen else "THAWED")
            else:
                _write(self.paths["pids"], "cgroup.freeze", int(frozen))

    def remove(self, patience: float = 30) -> None:
        """Kills what is inside and waits until it is gone. Safe to repeat."""
        deadline, pause = time.monotonic() + patience, 0.004
        for folder in self._folders:
            while folder.exists():
                try:
                    folder.rmdir()
                except OSError as error:
                    if error.errno in (errno.ENOENT, errno.ENODEV):
                        break
                    if error.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise
                    self.kill()
                    time.sleep(pause)
                    pause = min(pause * 2, 0.1)

    def oom_kills(self) -> int:
        name = "memory.oom_control" if self.version == 1 else "memory.events"
        return _table(self.paths["memory"], name).get("oom_kill", 0)

    def cpu_seconds(self) -> float:
        if self.version == 1:
            return int(_read(self.paths["cpuacct"], "cpuacct.usage") or 0) / 1e9
        return _table(self.paths["cpu"], "cpu.stat").get("usage_usec", 0) / 1e6

    def memory_bytes(self) -> int:
        name = "memory.usage_in_bytes" if self.version == 1 else "memory.current"
        return int(_read(self.paths["memory"], name) or 0)

    def resident_bytes(self) -> int:
        """Returns the memory that the kernel cannot take back by dropping cached files."""
        table = _table(self.paths["memory"], "memory.stat")
        return table.get("rss" if self.version == 1 else "anon", 0) + table.get("shmem", 0)

    def peak_bytes(self) -> int:
        """Returns the most memory that was in use at once.

        Version 2 has a peak from Linux 5.19; before that, this is the present use.
        """
        name = "memory.max_usage_in_bytes" if self.version == 1 else "memory.peak"
        return int(_read(self.paths["memory"], name) or self.memory_bytes())

    def reset_peak(self) -> bool:
        """Resets the peak of memory, and returns whether that is possible here."""
        if self.version == 1:
            _write(self.paths["memory"], "memory.max_usage_in_bytes", 0)
        return self.version == 1


def _write(folder: Path, name: str, value: object) -> None:
    fd = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CLOEXEC)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


def _read(folder: Path, name: str) -> bytes:
    """Empty once the cgroup has been removed."""
    try:
        with open(f"{folder}/{name}", "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            return b""
        raise


def _table(folder: Path, name: str) -> dict[str, int]:
    words = _read(folder, name).split()
    return {key.decode(): int(value) for key, value in zip(words[::2], words[1::2], strict=True)}
