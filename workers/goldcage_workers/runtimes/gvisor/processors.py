"""Sets where and how the host runs a sandbox's threads.

gVisor counts the processors that it may run on as it starts. On a large host that number
would size its own threads, and every process pool and BLAS library inside it.
"""

import math
import os
import random
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from goldcage_workers.runtimes.host.cgroups import Cgroup

FEWEST = 2
"""The processors that gVisor's kernel counts, unless it is pinned.

With one it cannot poll for system calls, and when idle it takes up to 20 ms to notice a frame.
"""
USUAL_SLACK = 50_000
"""Nanoseconds by which Linux may put off a thread's timer, to ring several at once."""
PINNED_SLACK = 300_000
"""The same for a pinned sandbox, which gVisor's timers would interrupt 10,000 times a second."""
SHARED_SLACK = 2_000_000
"""The same if it is shared too, where that runs a twelfth more short actions."""
STUB_NICE = 19
"""Has a pinned sandbox's stubs, which run its programs, give way to its kernel.

If the kernel loses its one processor just as it wakes a stub, the stub spins until the next tick.
"""
_PASSES = 3
"""Over a sandbox's threads, which may be making more. One that is missed costs only speed."""


def to_count(cpus: float) -> set[int]:
    """Chooses the processors that a sandbox starts on, if it is not pinned."""
    available = sorted(os.sched_getaffinity(0))
    return set(random.sample(available, min(max(FEWEST, math.ceil(cpus)), len(available))))


@contextmanager
def bequeath(processors: set[int], *, shared: bool) -> Iterator[None]:
    """Sets this thread's processors and scheduling, for a process that it starts to inherit."""
    with ExitStack() as undo:
        undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, processors)
        if len(processors) == 1:
            thread = int(os.readlink("/proc/thread-self").rpartition("/")[2])
            undo.callback(_set_slack, thread, USUAL_SLACK)
            _set_slack(thread, SHARED_SLACK if shared else PINNED_SLACK)
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            # Systrap's helpers spin until gVisor's kernel sleeps. As batch tasks they let it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            undo.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def confine(processors: set[int]) -> list[str]:
    """Returns a command prefix that goes back to `processors` once it has joined its cgroup.

    Before Linux 6.2, a move between cpusets undoes the affinity that was bequeathed.
    """
    release = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    if release >= [6, 2] or not (taskset := shutil.which("taskset")):
        return []
    return [taskset, "--cpu-list", ",".join(map(str, processors))]


def allow(cgroup: Cgroup, processors: set[int]) -> None:
    """Moves a started sandbox's threads to `processors`."""
    moved = set[int]()
    for _ in range(_PASSES):
        if not (threads := set(cgroup.threads()) - moved):
            return
        for thread in threads:
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread, processors)
        moved |= threads


def lower_stubs(cgroup: Cgroup) -> None:
    """Later stubs inherit it. They have no command line, unlike gVisor's other processes."""
    for pid in cgroup.pids():
        with suppress(OSError):
            if not Path(f"/proc/{pid}/cmdline").read_bytes().strip(b"\0"):
                os.setpriority(os.PRIO_PROCESS, pid, STUB_NICE)


@cache
def core(processor: int) -> str:
    """Names the core that a processor is a hardware thread of."""
    siblings = Path(f"/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(processor)


def idle_seconds() -> dict[int, float]:
    """Gives the time for which each processor has had nothing to run."""
    # Not psutil, which loses the processors' numbers where some are offline.
    rows = re.findall(r"^cpu(\d+)(?: \d+){3} (\d+) (\d+)", Path("/proc/stat").read_text(), re.M)
    ticks = os.sysconf("SC_CLK_TCK")
    return {int(at): (int(idle) + int(waiting)) / ticks for at, idle, waiting in rows}


def _set_slack(thread: int, nanoseconds: int) -> None:
    with suppress(OSError), open(f"/proc/{thread}/timerslack_ns", "wb", buffering=0) as file:
        file.write(b"%d" % nanoseconds)
