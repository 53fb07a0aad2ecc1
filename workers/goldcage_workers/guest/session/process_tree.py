"""Tells a step's processes from those that earlier steps left running.

This is housekeeping, not a boundary: a session may leave processes running in any case.
"""

import os

INIT = 1


class Process:
    """One process's state, parent, group and session, as /proc has them."""

    def __init__(self, pid: int) -> None:
        fd = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            named, _, rest = os.read(fd, 4096).rpartition(b")")
        finally:
            os.close(fd)
        state, *numbers = rest.split()[:4]
        self.passive = named.partition(b"(")[2].startswith(b"passive-")
        """Whether its name says that it only ever answers the sandbox's other processes."""
        self.pid = pid
        self.dead = state in b"ZX"
        self.parent, self.group, self.session = map(int, numbers)


def pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


def scan() -> dict[int, Process]:
    found = {}
    for pid in pids():
        try:
            found[pid] = Process(pid)
        except (OSError, ValueError):
            continue  # It has just gone.
    return found


def kill(target: int, signal: int) -> None:
    try:
        os.kill(target, signal)
    except ProcessLookupError:
        return


def started_by(
    leader: int, everyone: dict[int, Process], before: set[int], earlier: set[int]
) -> set[int]:
    """Returns the processes that the step in `leader` has started since only `before` were there.

    A process is its nearest old ancestor's. An orphan is the step's, unless it is in the
    session of an old process or of an `earlier` step.
    """
    old_sessions = earlier | {everyone[pid].session for pid in before & everyone.keys()}
    old_sessions.discard(leader)

    def belongs(process: Process) -> bool:
        for _ in everyone:  # The scan is not of one instant, so it could hold a circle.
            if process.parent == leader:
                return True
            if process.parent == INIT or process.parent not in everyone:
                break
            if process.parent in before:
                return False
            process = everyone[process.parent]
        return process.session not in old_sessions

    return {pid for pid, process in everyone.items() if pid not in before and belongs(process)}


def family_of(leader: int, everyone: dict[int, Process]) -> set[int]:
    """Returns the processes in the leader's session, and all their descendants."""
    family = {pid for pid, one in everyone.items() if leader in (pid, one.session)}
    while born := {pid for pid, one in everyone.items() if one.parent in family} - family:
        family |= born
    return family
