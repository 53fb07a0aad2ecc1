"""The measurements that several parts take: latency, queue depth and the fleet's processes."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.bench import WAIT, Rig, succeeded
from goldcage import Action, Client, Session
from goldcage_core.ledger import Ledger
from goldcage_workers.runtimes.host.cgroups import PARENT, Cgroup

SETTLE = 3.0
"""Seconds for a new worker to fill its pool."""
PAUSE = 0.4
"""Seconds between jobs, in which the fleet falls idle again."""


def latencies(
    runners: Sequence[Client | Session], actions: Sequence[Action], *, alternate: bool = False
) -> list[list[float]]:
    """Returns each runner's seconds from submit to result, for each action, one at a time.

    The runners take turns, so that the host's drift falls on all. With `alternate`, their order
    is reversed in every other round. A first round warms up, as for the baselines.
    """
    turns = [(runner, list[float]()) for runner in runners]
    for number, action in enumerate((actions[0], *actions)):
        for runner, seconds in turns[:: -1 if alternate and number % 2 == 0 else 1]:
            began = time.perf_counter()
            result = runner.run(action, WAIT)
            seconds.append(time.perf_counter() - began)
            succeeded(result)
            time.sleep(PAUSE)
    return [seconds[1:] for _, seconds in turns]


def survey(rig: Rig, read: Callable[[psutil.Process], float]) -> tuple[float, list[Cgroup]]:
    """Sums `read` over the rig's processes outside sandboxes, and finds the sandboxes' cgroups."""
    total, names = 0.0, set()
    roots = (rig.redis.process.pid, *(process.pid for process in rig.fleet.processes))
    for root in map(psutil.Process, roots):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.NoSuchProcess, FileNotFoundError):
                cgroups = Path(f"/proc/{process.pid}/cgroup").read_text()
                if found := re.search(rf":/{PARENT}/(\w+)$", cgroups, re.MULTILINE):
                    names.add(found[1])
                else:
                    total += read(process)
    return total, [Cgroup(name) for name in names]


def queued(ledger: Ledger) -> int:
    return sum(queue.queued for queue in ledger.admin.overview().queues)
