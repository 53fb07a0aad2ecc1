"""Sets where and how the host runs a sandbox's threads.

gVisor counts the processors that it may run on as it starts. On a large host that number
would size its own threads, and every process pool and BLAS library inside it.
"""

import ctypes
import os
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from goldcage_workers.runtimes.host.cgroups import Cgroup

USUAL_SLACK = 50_000
"""Nanoseconds by which Linux may put off a thread's timer, to ring several at once."""
PINNED_SLACK = 2_000_000
"""The same for a pinned sandbox, which gVisor's timers would interrupt 10,000 times a second."""
PINNED_SLICE = 20_000_000
"""Nanoseconds for which a thread may keep its processor, from Linux 6.12.

If gVisor's kernel loses its one processor as it wakes a helper, the helper spins until the next
tick. With the usual slice, that was a sixth of a short action's cost.
"""

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(os.uname().machine)
_KEEP_POLICY = 8
_libc = ctypes.CDLL(None)


@contextmanager
def bequeath(processors: set[int]) -> Iterator[None]:
    """Sets this thread's processors and scheduling, for a process that it starts to inherit."""
    with ExitStack() as undo:
        undo.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
        os.sched_setaffinity(0, processors)
        if len(processors) == 1:
            thread = int(os.readlink("/proc/thread-self").rpartition("/")[2])
            undo.callback(_set_slack, thread, USUAL_SLACK)
            _set_slack(thread, PINNED_SLACK)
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


def allow(cgroup: Cgroup, pinned: set[int] | None = None) -> None:
    """Moves a started sandbox's threads to the `pinned` processors, or else lets them use any."""
    processors, moved = pinned or os.sched_getaffinity(0), set[int]()
    while threads := set(cgroup.threads()) - moved:
        for thread in threads:
            _set_slack(thread, PINNED_SLACK if pinned else USUAL_SLACK)
            with suppress(ProcessLookupError):
                _set_slice(thread, PINNED_SLICE if pinned else 0)
                os.sched_setaffinity(thread, processors)
        moved |= threads


def _set_slack(thread: int, nanoseconds: int) -> None:
    with suppress(OSError), open(f"/proc/{thread}/timerslack_ns", "wb", buffering=0) as file:
        file.write(b"%d" % nanoseconds)


def _set_slice(thread: int, nanoseconds: int) -> None:
    """Sets a thread's time slice; 0 is the default. A refusal costs only speed, and is ignored."""
    if _SCHED_SETATTR:
        nice = os.getpriority(os.PRIO_PROCESS, thread)
        attributes = struct.pack("=IIQiIQQQ", 48, 0, _KEEP_POLICY, nice, 0, nanoseconds, 0, 0)
        _libc.syscall(ctypes.c_long(_SCHED_SETATTR), ctypes.c_long(thread), attributes, None)
