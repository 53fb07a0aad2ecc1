"""One cgroup for each sandbox, under version 1 or 2. Standard library only, for the watchdog."""

import errno
import json
import os
import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from goldcage_workers.runtimes.host.own_cgroup import LEAF, cores, own_cgroup, read, table

PARENT = "goldcage"
RECORD = "cgroups-v1"
"""In a worker's folder: where its sandboxes' cgroups are."""
_PERIOD_MICROSECONDS = 100_000
_FOR_THE_WORKER = 256 << 20
"""Of its cgroup's memory, what sandboxes cannot have, for every 8 cores. It is at most a third."""

Parents = dict[str, Path]
"""By controller, the cgroup that holds a worker's sandboxes."""


def hierarchies() -> tuple[int, dict[str, Path]]:
    """Returns the cgroup version in charge of this host, and where each controller is mounted."""
    return own_cgroup().version, own_cgroup().roots


@cache
def nested() -> bool:
    """Says whether sandboxes go inside this process's cgroup, and not at the top of the tree.

    A cgroup with no limit that nobody delegated, such as a login's, is not ours to rearrange.
    """
    own = own_cgroup()
    return (own.limited() or own.delegated()) and own.can_hold_sandboxes()


@cache
def own_parents() -> Parents:
    return _under(own_cgroup().folders if nested() else own_cgroup().roots)


def make_parent() -> None:
    own, parents = own_cgroup(), own_parents()
    for parent in set(parents.values()):
        parent.mkdir(exist_ok=True)
        if own.version == 2:
            _hand_down(parent.parent)
            _hand_down(parent)
    if nested():
        # So that memory runs out among the sandboxes, where the kernel cannot pick the worker.
        name, most = ("memory.limit_in_bytes", "-1") if own.version == 1 else ("memory.max", "max")
        if memory := own.memory():
            kept = _FOR_THE_WORKER * max(8, cores()) // 8
            most = str(memory[0] - min(kept, memory[0] // 3))
        with suppress(OSError):  # They hold more just now. The next check tries again.
            write(parents["memory"], name, most)


def record_parents(owner: Path) -> None:
    """Notes in a worker's folder where its cgroups go, for a sweeper that lives elsewhere."""
    (owner / RECORD).write_text(json.dumps(own_parents(), default=str))


def recorded_parents(owner: Path) -> Parents:
    try:
        record = json.loads((owner / RECORD).read_text())
    except (FileNotFoundError, ValueError):  # An earlier release's, or one that made no cgroup.
        return _under(own_cgroup().roots)
    return {controller: Path(path) for controller, path in record.items()}


def make_expendable(pid: int | str = "self", score: int = 1000) -> None:
    """Has the kernel kill this process before the worker, if memory runs out around both."""
    write(Path(f"/proc/{pid}"), "oom_score_adj", score)


def _under(folders: dict[str, Path]) -> Parents:
    return {controller: folder / PARENT for controller, folder in folders.items()}


def _hand_down(folder: Path) -> None:
    """Gives a version 2 cgroup's controllers to its children, for which its processes must go."""
    for tries_left in reversed(range(10)):  # One may fork before its turn comes.
        try:
            return write(folder, "cgroup.subtree_control", "+memory +cpu +pids")
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EOPNOTSUPP) or not tries_left:
                raise
        (folder / LEAF).mkdir(exist_ok=True)
        for pid in read(folder, "cgroup.procs").split():
            with suppress(ProcessLookupError):
                write(folder / LEAF, "cgroup.procs", int(pid))
    return None


class Cgroup:
    """One sandbox's cgroup: its limits, its usage and its killing.

    A name and its parents are all its state, so any process can clean up after any other.
    """

    def __init__(self, name: str, parents: Parents | None = None) -> None:
        self.version = own_cgroup().version
        parents = parents or own_parents()
        self.paths = {controller: parent / name for controller, parent in parents.items()}
        self._folders = sorted(set(self.paths.values()))

    def create(self) -> None:
        for folder in self._folders:
            folder.mkdir()

    def limit(
        self, *, memory_bytes: int | None = None, cpus: float | None = None, pids: int | None = None
    ) -> None:
        memory, cpu = self.paths["memory"], self.paths["cpu"]
        if memory_bytes is not None and self.version == 1:
            write(memory, "memory.limit_in_bytes", memory_bytes)
            with suppress(FileNotFoundError):  # The kernel does not account for swap.
                write(memory, "memory.memsw.limit_in_bytes", memory_bytes)
            write(memory, "memory.swappiness", 0)
        elif memory_bytes is not None:
            write(memory, "memory.max", memory_bytes)
            write(memory, "memory.oom.group", 1)
            with suppress(FileNotFoundError):
                write(memory, "memory.swap.max", 0)
        if cpus is not None:
            quota = round(cpus * _PERIOD_MICROSECONDS)
            if nested():  # Version 1 refuses a quota above the worker's own.
                quota = int(min(quota, own_cgroup().cpus() * _PERIOD_MICROSECONDS))
            quota = max(1000, quota)
            if self.version == 1:
                write(cpu, "cpu.cfs_quota_us", quota)
            else:
                write(cpu, "cpu.max", f"{quota} {_PERIOD_MICROSECONDS}")
        if pids is not None:
            write(self.paths["pids"], "pids.max", pids)

    def kill_singly(self) -> None:
        """Has the kernel kill one process at the memory limit, as version 1 always does."""
        if self.version == 2:
            write(self.paths["memory"], "memory.oom.group", 0)

    def wrap(self, argv: list[str]) -> list[str]:
        """Returns a command that joins this cgroup and only then becomes `argv`."""
        # Moving one thread, as `tasks` does, avoids a lock that stalls every fork on the host.
        entry = "tasks" if self.version == 1 else "cgroup.procs"
        script = (
            "echo 1000 >/proc/self/oom_score_adj; "  # As `make_expendable` does.
            'while [ "$1" != -- ]; do echo 0 >"$1" || exit 125; shift; done; shift; exec "$@"'
        )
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
        return [int(pid) for pid in read(self.paths["pids"], "cgroup.procs").split()]

    def threads(self) -> list[int]:
        name = "tasks" if self.version == 1 else "cgroup.threads"
        return [int(thread) for thread in read(self.paths["pids"], name).split()]

    def kill(self) -> None:
        """Kills every process inside, without waiting. Nothing can be forked inside afterwards."""
        with suppress(OSError):
            write(self.paths["pids"], "pids.max", 0)
        with suppress(OSError):
            # Dying takes CPU time too.
            quota = ("cpu.cfs_quota_us", -1) if self.version == 1 else ("cpu.max", "max")
            write(self.paths["cpu"], quota[0], quota[1])
        if self.version == 2:
            with suppress(OSError):  # Linux 5.14 and later.
                return write(self.paths["pids"], "cgroup.kill", 1)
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
                write(self.paths["freezer"], "freezer.state", "FROZEN" if frozen else "THAWED")
            else:
                write(self.paths["pids"], "cgroup.freeze", int(frozen))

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
        return table(self.paths["memory"], name).get("oom_kill", 0)

    def cpu_seconds(self) -> float:
        if self.version == 1:
            return int(read(self.paths["cpuacct"], "cpuacct.usage") or 0) / 1e9
        return table(self.paths["cpu"], "cpu.stat").get("usage_usec", 0) / 1e6

    def memory_bytes(self) -> int:
        name = "memory.usage_in_bytes" if self.version == 1 else "memory.current"
        return int(read(self.paths["memory"], name) or 0)

    def resident_bytes(self) -> int:
        """Returns the memory that the kernel cannot take back by dropping cached files."""
        stat = table(self.paths["memory"], "memory.stat")
        return stat.get("rss" if self.version == 1 else "anon", 0) + stat.get("shmem", 0)

    def unreclaimable_bytes(self) -> int:
        """Returns all but cached files, so also what the host's kernel holds for the processes."""
        return self._memory_without("active_file", "inactive_file")

    def unshared_bytes(self) -> int:
        """Returns the bytes that are neither shared memory nor cached files."""
        return self._memory_without("cache" if self.version == 1 else "file")

    def _memory_without(self, *kinds: str) -> int:
        # On both sides of the table, or what came or went meanwhile would seem of another kind.
        before = self.memory_bytes()
        stat = table(self.paths["memory"], "memory.stat")
        return min(before, self.memory_bytes()) - sum(stat.get(kind, 0) for kind in kinds)

    def peak_bytes(self) -> int:
        """Returns the most memory that was in use at once.

        Version 2 has a peak from Linux 5.19; before that, this is the present use.
        """
        name = "memory.max_usage_in_bytes" if self.version == 1 else "memory.peak"
        return int(read(self.paths["memory"], name) or self.memory_bytes())

    def reset_peak(self) -> bool:
        """Resets the peak of memory, and returns whether that is possible here."""
        if self.version == 1:
            write(self.paths["memory"], "memory.max_usage_in_bytes", 0)
        return self.version == 1


def write(folder: Path, name: str, value: object) -> None:
    fd = os.open(f"{folder}/{name}", os.O_WRONLY | os.O_CLOEXEC)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)
