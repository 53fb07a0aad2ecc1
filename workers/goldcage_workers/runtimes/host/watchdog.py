"""A process beside each worker that suspends and kills its sandboxes when the worker cannot.

It reads lines of `ID DEADLINE SUSPEND_AT` (by `time.monotonic`; `inf` is never) on standard
input. It freezes a sandbox's cgroup at `SUSPEND_AT`, thaws it if a later line puts that off, and
kills it at its deadline. When the input closes, the worker is gone, and the watchdog removes all
that it had. Standard library only, to stay small.

A worker's folder is its whole record: a `lock-v1` file that is locked while the worker or
its watchdog lives, a `cgroups-v1` file that says where its cgroups are, and one folder for each
sandbox, named as the sandbox's cgroup is.
"""

import math
import os
import re
import select
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from goldcage_workers.runtimes.host.cgroups import Cgroup, Parents, recorded_parents

LOCK = "lock-v1"
Hold = tuple[float, float]
"""When a sandbox is to be killed, and when suspended."""
FOR_GOOD: Hold = math.inf, math.inf
_ID = re.compile(r"[0-9a-f]{12}")


def remove_enclosure(folder: Path, parents: Parents) -> None:
    # The folder goes last, so that a cgroup is never without the record that leads to it.
    Cgroup(folder.name, parents).remove()
    shutil.rmtree(folder, ignore_errors=True)


def remove_all(owner: Path) -> int:
    """Removes a worker's folder and its sandboxes, and returns how many there were."""
    try:
        enclosures = [owner / name for name in os.listdir(owner) if _ID.fullmatch(name)]
    except FileNotFoundError:
        return 0
    parents = recorded_parents(owner)
    for enclosure in enclosures:
        Cgroup(enclosure.name, parents).kill()
    removed = 0
    for enclosure in enclosures:
        with suppress(OSError):  # Stuck in the kernel. Its record stays for a later sweep.
            remove_enclosure(enclosure, parents)
            removed += 1
    if removed == len(enclosures):
        shutil.rmtree(owner, ignore_errors=True)
    return removed


def watch(fd: int, parents: Parents) -> None:
    holds: dict[str, Hold] = {}
    unread = b""
    while True:
        soonest = min(map(min, holds.values()), default=math.inf)
        if select.select([fd], [], [], max(0, min(soonest - time.monotonic(), 3600)))[0]:
            data = os.read(fd, 1 << 16)
            if not data:
                return
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                name, deadline, suspend_at = line.decode().split()
                # It may be frozen unless its time is still to come: a watchdog has no memory of
                # what the one before it did.
                maybe_frozen = holds.get(name, FOR_GOOD)[1] == math.inf
                holds[name] = float(deadline), float(suspend_at)
                if maybe_frozen and min(holds[name]) > time.monotonic():
                    Cgroup(name, parents).freeze(False)
        now = time.monotonic()
        for name, (kill_at, freeze_at) in list(holds.items()):
            if kill_at <= now:
                del holds[name]
                with suppress(OSError):
                    Cgroup(name, parents).kill()
            elif freeze_at <= now:
                holds[name] = kill_at, math.inf
                Cgroup(name, parents).freeze(True)
            elif holds[name] == FOR_GOOD:
                del holds[name]


def main() -> None:
    # A service manager signals every process at once, and the worker may take long to drain.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    owner = Path(sys.argv[1])
    watch(0, recorded_parents(owner))
    remove_all(owner)


if __name__ == "__main__":
    main()
