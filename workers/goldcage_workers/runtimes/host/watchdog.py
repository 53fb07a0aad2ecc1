"""A process beside each worker that kills its sandboxes when the worker cannot.

It reads lines of `ID DEADLINE` (by `time.monotonic`; `inf` lifts one) on standard input and
kills each sandbox's cgroup at its deadline. When the input closes, the worker is gone, and
the watchdog removes all that it had. Standard library only, to stay small.

A worker's folder is its whole record: a `lock-v1` file that is locked while the worker or
its watchdog lives, and one folder for each sandbox, named as the sandbox's cgroup is.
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

from goldcage_workers.runtimes.host.cgroups import Cgroup

LOCK = "lock-v1"
_ID = re.compile(r"[0-9a-f]{12}")


def remove_enclosure(folder: Path) -> None:
    # The folder goes last, so that a cgroup is never without the record that leads to it.
    Cgroup(folder.name).remove()
    shutil.rmtree(folder, ignore_errors=True)


def remove_all(owner: Path) -> int:
    """Removes a worker's folder and its sandboxes, and returns how many there were."""
    try:
        enclosures = [owner / name for name in os.listdir(owner) if _ID.fullmatch(name)]
    except FileNotFoundError:
        return 0
    for enclosure in enclosures:
        Cgroup(enclosure.name).kill()
    removed = 0
    for enclosure in enclosures:
        with suppress(OSError):  # Stuck in the kernel. Its record stays for a later sweep.
            remove_enclosure(enclosure)
            removed += 1
    if removed == len(enclosures):
        shutil.rmtree(owner, ignore_errors=True)
    return removed


def watch(fd: int) -> None:
    deadlines: dict[str, float] = {}
    unread = b""
    while True:
        wait = min(min(deadlines.values()) - time.monotonic(), 3600) if deadlines else None
        if select.select([fd], [], [], None if wait is None else max(wait, 0))[0]:
            data = os.read(fd, 1 << 16)
            if not data:
                return
            *lines, unread = (unread + data).split(b"\n")
            for line in lines:
                name, deadline = line.decode().split()
                deadlines[name] = float(deadline)
                if deadlines[name] == math.inf:
                    del deadlines[name]
        for name in [name for name, due in deadlines.items() if due <= time.monotonic()]:
            del deadlines[name]
            with suppress(OSError):
                Cgroup(name).kill()


def main() -> None:
    # A service manager signals every process at once, and the worker may take long to drain.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    watch(0)
    remove_all(Path(sys.argv[1]))


if __name__ == "__main__":
    main()
