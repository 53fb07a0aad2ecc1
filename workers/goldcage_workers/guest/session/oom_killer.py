"""Kills a session's largest process when the host says that memory has run out.

It runs in init, and only under gVisor, whose kernel does not do this itself.
"""

import _signal  # type: ignore[import-not-found]
import os
import time

from .process_tree import INIT, Process, kill, pids, scan

_PAGE = 4096
_DYING_SECONDS = 5
_CALM_SECONDS = 0.5
_CROWD = 64


class OomKiller:
    """Chooses and kills. The host may ask again before it has seen the effect."""

    def __init__(self) -> None:
        self._last_kill = -_CALM_SECONDS

    def relieve(self, insist: bool, asked: float) -> tuple[set[int], dict[int, Process]]:
        """Kills if the processes are seen to fill the memory, or else if the host insists.

        Returns the victims, and all the processes as they were before.
        """
        if asked < self._last_kill:  # That kill was the answer.
            return set(), {}
        insist = insist and asked > self._last_kill + _CALM_SECONDS
        # A crowd would starve the search. A few are left alone, as a stop interrupts some calls.
        if crowded := len(pids()) > _CROWD:
            kill(-1, _signal.SIGSTOP)
        everyone, victims = scan(), []
        sizes = {pid: size for pid in everyone if pid != INIT and (size := _resident(pid))}
        if sizes and (insist or _fill_memory(sum(sizes.values()))):
            # One at a time, a crowd of small ones would grow faster than it died.
            victims = sorted(sizes, key=sizes.__getitem__)[-1 - len(sizes) // _CROWD :]
            self._kill(victims)
        if crowded:
            # Children first, or a shell would find its job stopped and put it in the background.
            for pid in (*sorted(everyone.keys() - {INIT}, reverse=True), -1):
                kill(pid, _signal.SIGCONT)
        return set(victims), everyone

    def _kill(self, victims: list[int]) -> None:
        for pid in victims:
            kill(pid, _signal.SIGKILL)
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(_lives, victims)) and time.monotonic() < deadline:
            time.sleep(0.002)
        self._last_kill = time.monotonic()


def _lives(pid: int) -> bool:
    try:
        return not Process(pid).dead
    except (OSError, ValueError):
        return False


def _resident(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE
    except (OSError, IndexError):
        return 0


def _fill_memory(resident: int) -> bool:
    shared = os.statvfs("/dev/shm")  # Its size is the memory limit.
    used = resident + (shared.f_blocks - shared.f_bfree) * shared.f_frsize
    return used > shared.f_blocks * shared.f_frsize * 3 // 4
