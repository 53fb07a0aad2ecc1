"""Keeps each cheap sandbox on one processor at a time, and spreads them over the host.

An action and gVisor's kernel wake each other at every system call and page fault, which costs far
more across busy processors. Linux cannot move a pinned sandbox off a crowded one, so this does.
"""

import os
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from goldcage_workers.runtimes.gvisor import processors
from goldcage_workers.runtimes.host.board import Board, board
from goldcage_workers.runtimes.host.cgroups import Cgroup

LOOK_SECONDS = 0.2
BUSY, FULL = 0.1, 0.8
"""The parts of a processor from which a sandbox counts as busy, and as having it all."""
SPARE = 0.5
"""The part of its time that a processor must have been idle, to be worth moving to."""


@dataclass(eq=False)
class Pin:
    """One sandbox's place."""

    pins: "Pins"
    cgroup: Cgroup
    processor: int = -1
    cpu_seconds: float | None = None
    """What it had used at the last look."""
    moving: threading.Lock = field(default_factory=threading.Lock)

    def wake(self) -> None:
        """Counts a sandbox that is about to work, and moves it if another processor is freer."""
        self.pins.wake(self)

    def rest(self) -> None:
        """Stops counting a sandbox that is dying."""
        self.pins.rest(self)


class Pins:
    """Places this process's pinned sandboxes, knowing where its peers' busy ones are."""

    def __init__(self, on: Board = board) -> None:
        self._board = on
        self._lock = threading.Lock()
        self._awake: set[Pin] = set()
        self._busy: set[Pin] = set()
        self._watching = False

    def wake(self, pin: Pin) -> None:
        with self._lock:
            if pin in self._busy:
                return
            before, pin.cpu_seconds = pin.processor, None
            pin.processor = _freest(self._others(pin), before)
            self._awake.add(pin)
            self._count(pin, busy=True)
            if not self._watching:
                threading.Thread(target=self._watch, name="goldcage-pins", daemon=True).start()
                self._watching = True
        if before not in (-1, pin.processor):
            _move(pin)

    def rest(self, pin: Pin) -> None:
        with self._lock:
            self._awake.discard(pin)
            self._count(pin, busy=False)

    def _watch(self) -> None:
        then, idled = time.monotonic(), _idle_seconds()
        while True:
            # Unevenly, or two workers could keep moving to the same processor in step.
            time.sleep(LOOK_SECONDS * random.uniform(0.5, 1.5))
            with self._lock:
                if not (pins := list(self._awake)):
                    self._watching = False
                    return
            now, before, idled = time.monotonic(), idled, _idle_seconds()
            idle = {at: (idled[at] - before[at]) / (now - then) for at in idled.keys() & before}
            for pin in pins:
                with suppress(OSError):  # It has gone.
                    self._look(pin, now - then, idle)
            then = now

    def _look(self, pin: Pin, seconds: float, idle: dict[int, float]) -> None:
        used = pin.cgroup.cpu_seconds()
        with self._lock:
            before, pin.cpu_seconds, here = pin.cpu_seconds, used, pin.processor
            if before is None or pin not in self._awake:
                return
            share = (used - before) / seconds
            # On a full processor, one that is starved looks the same as one that sleeps.
            busy = share >= BUSY or idle.get(here, 1) < BUSY
            if busy and share < FULL:
                pin.processor = better(here, self._others(pin), idle)
            self._count(pin, busy=busy)
        if pin.processor != here:
            _move(pin)

    def _others(self, pin: Pin) -> Counter[int]:
        """Counts the host's other busy sandboxes on each processor."""
        used = Counter(each.processor for each in self._busy if each is not pin)
        for peer in self._board.peers():
            used.update({at: int(n) for at, n in enumerate(peer.get("pins", "")) if n != "0"})
        return used

    def _count(self, pin: Pin, *, busy: bool) -> None:
        (self._busy.add if busy else self._busy.discard)(pin)
        used = Counter(each.processor for each in self._busy)
        # A digit for each processor, so that a large host's fit in the post.
        digits = (min(used[at], 9) for at in range(max(used, default=-1) + 1))
        self._board.post(pins="".join(map(str, digits)))


def better(here: int, others: Counter[int], idle: dict[int, float]) -> int:
    """Gives the processor for a busy sandbox that did not have the whole of its own."""
    if others[freest := _freest(others, here)] < others[here]:
        return freest
    if idle.get(here, 1) < BUSY:  # It is crowded by something that is not counted.
        empty = (at for at in os.sched_getaffinity(0) if not others[at])
        if spare := [at for at in empty if idle.get(at, 0) > SPARE]:
            return random.choice(spare)
    return here


def _freest(others: Counter[int], here: int) -> int:
    available = list(os.sched_getaffinity(0))
    random.shuffle(available)  # A peer may be choosing at the same moment.
    on_core: Counter[str] = Counter()
    for at, count in others.items():
        on_core[processors.core(at)] += count
    return min(available, key=lambda at: (others[at], on_core[processors.core(at)], at != here))


def _idle_seconds() -> dict[int, float]:
    with suppress(OSError):  # Pins are then balanced by their count alone.
        return processors.idle_seconds()
    return {}


def _move(pin: Pin) -> None:
    with pin.moving, suppress(OSError):
        processors.allow(pin.cgroup, {pin.processor})
