"""Keeps a sandbox on one processor: as it starts on a busy host, or while its turns are short.

An action and gVisor's kernel wake each other at every system call and page fault. Across
processors, that is a sixth of a short action's cost. A long action is let go again, as it
could otherwise wait for its processor while another is idle.
"""

import math
import os
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.runtimes.gvisor import processors
from goldcage_workers.runtimes.host.board import Board, board
from goldcage_workers.runtimes.host.cgroups import Cgroup

SHORT_SECONDS = 0.25
FEWEST = 2
"""The processors that gVisor's kernel usually gets. With one it costs less, but answers slower."""


class Pins:
    """Spreads the host's pinned sandboxes evenly."""

    def __init__(self, on: Board = board) -> None:
        self._board = on
        self._lock = threading.Lock()
        self._used: Counter[int] = Counter()
        self._starts = 0

    @contextmanager
    def starting(self, shape: Shape, *, cheap: bool = False) -> Iterator[set[int]]:
        """Chooses the processors that a sandbox starts on, which are those that gVisor counts."""
        available = sorted(os.sched_getaffinity(0))
        with self._lock:
            elsewhere = sum(peer.get("starts", 0) for peer in self._board.peers())
            busy = self._starts + elsewhere >= len(available)
            self._starts += 1
        wanted = max(1 if cheap or busy or shape.shared else FEWEST, math.ceil(shape.cpus))
        pinned = self._exchange(set(), wanted=wanted == 1)
        try:
            yield pinned or set(random.sample(available, min(wanted, len(available))))
        finally:
            with self._lock:
                self._starts -= 1
            self._exchange(pinned, wanted=False)

    def linger(self, cgroup: Cgroup, pinned: set[int], gone: threading.Event) -> None:
        """Leaves a sandbox on the processor that it started on, for the time of a short action."""

        def let_go() -> None:
            if not gone.wait(SHORT_SECONDS):
                with suppress(OSError):
                    processors.allow(cgroup)
            self._exchange(pinned, wanted=False)

        with self._lock:
            self._used.update(pinned)
        threading.Thread(target=let_go, name="goldcage-pin", daemon=True).start()

    def follow(self, cgroup: Cgroup, turns: Callable[[], int], gone: threading.Event) -> None:
        """Starts a thread that pins a sandbox while `turns`, its count of actions, keeps rising."""
        work = threading.Thread(target=self._follow, args=(cgroup, turns, gone), daemon=True)
        work.name = "goldcage-pin"
        work.start()

    def _follow(self, cgroup: Cgroup, turns: Callable[[], int], gone: threading.Event) -> None:
        pinned, seen = set[int](), turns()
        while not gone.wait(SHORT_SECONDS):
            before, seen = seen, turns()
            if (seen != before) != bool(pinned):
                pinned = self._exchange(pinned, wanted=not pinned)
                with suppress(OSError):
                    processors.allow(cgroup, pinned)
        self._exchange(pinned, wanted=False)

    def _exchange(self, old: set[int], *, wanted: bool) -> set[int]:
        available = list(os.sched_getaffinity(0))
        random.shuffle(available)  # A peer may be choosing at the same moment.
        with self._lock:
            new = {min(available, key=self._used_on_host().__getitem__)} if wanted else set()
            self._used.subtract(old)
            self._used.update(new)
            # A digit for each processor, so that a large host's fit in the post.
            last = max(+self._used, default=-1)
            digits = "".join(str(min(self._used[each], 9)) for each in range(last + 1))
            self._board.post(pins=digits, starts=self._starts)
        return new

    def _used_on_host(self) -> Counter[int]:
        used = self._used.copy()
        for peer in self._board.peers():
            used.update({at: int(n) for at, n in enumerate(peer.get("pins", "")) if n != "0"})
        return used
