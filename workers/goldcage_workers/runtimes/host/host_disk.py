"""The host's disk, which all scratch space shares, and the guard that keeps it from filling.

`disk_mb` is a ceiling and no reservation, so sandboxes together may want more than the host has.
The guard counts what each has written, and stops one that leaves the others too little. If the
disk fills all the same, it notes which sandboxes tried to write meanwhile, as their endings
then mean nothing. Each worker process guards its own sandboxes, and heeds what its peers post.
"""

import functools
import logging
import math
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from goldcage_core.errors import GoldcageError, HostError, Unavailable
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.runtimes.host.board import Board, Budget, board
from goldcage_workers.runtimes.host.scratch import Scratch

log = logging.getLogger(__name__)

FULL = 4 << 20
"""With less than this free, a file system may refuse a write."""
LEAST_FOR_A_JOB = 4 * FULL
MARGIN = 64 << 20
"""What the guard keeps free."""
LARGE = MARGIN // 2
"""Stopping a sandbox that has written less than this would gain too little."""
TIMES_WHAT_IS_LEFT = 7
"""One sandbox may have seven eighths of the room that the others leave."""

_FASTEST = 8 << 30
"""Bytes a second. The guard looks again before writers this fast could reach the margin."""
_SOONEST, _LATEST = 0.002, 0.02
_TICK = 0.02
"""How far a file's times may lag behind the clock."""
_WAS_FULL = "the worker's disk was full; free some of it"


def free_bytes(home: Path) -> int:
    """Returns the room for scratch space. There is none on a disk that is out of inodes."""
    try:
        disk = os.statvfs(f"{home}/run")
    except FileNotFoundError:
        disk = os.statvfs(home)
    return 0 if disk.f_files and disk.f_favail < 32 else disk.f_bavail * disk.f_frsize


@dataclass(eq=False)
class _Writer:
    """One sandbox, as the guard knows it."""

    scratch: Scratch
    stop: Callable[[], None]
    room: float
    """What was free when its action began."""
    size: int = 0
    earlier_size: int = 0
    growth: int = 0
    """Over two looks, as one may see a write in the size and not yet in the free space."""
    owed: int = 0
    """What it has written that has yet to reach the host's disk."""
    stopped: bool = False
    unused: bool = False
    fault: GoldcageError | None = None

    def measure(self) -> None:
        with suppress(OSError):  # It is being removed.
            size = self.scratch.written_bytes()
            self.growth = size - self.earlier_size
            self.earlier_size, self.size = self.size, size
            self.owed = max(0, size - self.scratch.host_bytes())

    def wrote_since(self, moment: float) -> bool:
        try:
            return self.scratch.last_write() >= moment
        except OSError:
            return True


class _Writing(NamedTuple):
    """What the sandboxes of some worker processes have written, as last measured."""

    owed: int = 0
    """By those that have not been stopped."""
    coming_back: int = 0
    """From those that have."""
    stopped: int = 0
    large: int = 0
    """How many have written a `LARGE` amount."""
    largest: int = 0
    largest_growing: int = 0

    @classmethod
    def of(cls, writers: list[_Writer]) -> "_Writing":
        running = [each for each in writers if not each.stopped]
        return cls(
            owed=sum(each.owed for each in running),
            coming_back=sum(each.size - each.owed for each in writers if each.stopped),
            stopped=len(writers) - len(running),
            large=sum(each.size >= LARGE for each in writers),
            largest=max((each.size for each in writers), default=0),
            largest_growing=max((each.size for each in running if each.growth > 0), default=0),
        )

    def beside(self, other: "_Writing") -> "_Writing":
        pairs = list(zip(self, other, strict=True))
        return _Writing(*map(sum, pairs[:4]), *map(max, pairs[4:]))


@functools.cache
def host_disk(home: Path) -> "HostDisk":
    """Returns the one guard that all of a worker's runtimes share."""
    return HostDisk(home)


class HostDisk:
    """Guards the disk, on a thread that runs while a sandbox may write. Safe for many threads."""

    def __init__(self, home: Path, on: Board = board) -> None:
        self.reserve = 0
        """With less than this free the worker takes no job, so no large writer may go there."""
        self._home, self._board = home, on
        self._peers = _Writing()
        self._lock = threading.Lock()
        self._writers: dict[str, _Writer] = {}
        self._guarding = False
        self._free = math.inf
        self._last_with_room = time.time()
        self._times_full = 0
        self._promised = Budget("disk", on)
        self._measured_at, self._owed, self._largest = -math.inf, 0, 0

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Surrounds a sandbox's start, and raises `Unavailable` if the disk has no room for it."""
        times_full = self._times_full
        if self._look() < FULL:
            raise Unavailable(_WAS_FULL)
        try:
            yield
        except SandboxStartError:
            self._look()
            if self._times_full != times_full:
                raise Unavailable(_WAS_FULL) from None
            raise

    def spare(self, folder: Path) -> int:
        """Returns what may be written in a folder of the worker's before sandboxes suffer."""
        return shutil.disk_usage(folder).free - self.reserve - MARGIN

    @contextmanager
    def room_for(self, folder: Path, size: int) -> Iterator[bool]:
        """Says whether the block may write so much, beside the others that are under way."""

        def granted(promised: int) -> int:
            return size if size + promised <= self.spare(folder) else 0

        with self._promised.take(size, granted) as promise:
            yield promise == size

    def watch(self, sandbox: str, scratch: Scratch, stop: Callable[[], None]) -> None:
        with self._lock:
            self._writers[sandbox] = _Writer(scratch, stop, self._free)
            self._wake()

    def note_unused(self, sandbox: str) -> None:
        """Notes that the sandbox has run no action, and will run none until `begin`."""
        with self._lock:
            if writer := self._writers.get(sandbox):
                writer.unused = True

    def begin(self, sandbox: str) -> None:
        """Notes that an action begins in the sandbox."""
        if not self._guarding:
            self._look()
        with self._lock:
            if writer := self._writers.get(sandbox):
                writer.room, writer.unused = self._free, False
                self._wake()

    def verify(self, sandbox: str) -> None:
        """Raises if the disk has failed the sandbox, in the way that `Sandbox.verify` describes."""
        self._look()
        if not (writer := self._writers.get(sandbox)):
            return
        if not writer.fault and writer.scratch.damaged():
            # The disk was never seen full, so only a sandbox's size can say if it was the cause.
            kind = HostError if writer.scratch.written_bytes() >= LARGE else Unavailable
            writer.fault = kind("the worker's disk lost a write; see whether it is full or failing")
        if writer.fault:
            raise writer.fault

    def forget(self, sandbox: str) -> None:
        with self._lock:
            self._writers.pop(sandbox, None)

    def _wake(self) -> None:
        if not self._guarding:
            threading.Thread(target=self._guard, name="goldcage-disk", daemon=True).start()
            self._guarding = True

    def _guard(self) -> None:
        while True:
            spare = self._look() - MARGIN
            to_go = min(spare, abs(spare - self.reserve))
            time.sleep(min(max(to_go / _FASTEST, _SOONEST), _LATEST))
            with self._lock:
                if all(each.unused for each in self._writers.values()):
                    self._guarding = False
                    self._post([])
                    return

    def _look(self) -> float:
        """Acts on the disk's state, and returns what is free."""
        with self._lock:
            now, was_full = time.time(), self._free < FULL
            try:
                free = self._free = free_bytes(self._home)
            except OSError:  # With no home, a start fails in its own words.
                return math.inf
            writers = self._measured() if was_full or self._may_be_short() else []
            self._times_full += free < FULL
            for writer in writers if was_full or free < FULL else ():
                if not writer.fault and writer.wrote_since(self._last_with_room - _TICK):
                    writer.fault = self._fault_of(writer)
            if free >= FULL:
                self._last_with_room = now
            if largest := self._too_large(writers):
                largest.stopped, largest.fault = True, largest.fault or self._fault_of(largest)
                self._post(writers)
        if largest:
            log.warning("a sandbox was stopped, as the disk is nearly full")
            with suppress(OSError):  # The guard must outlive it; its fault stands.
                largest.stop()
        return free

    def _may_be_short(self) -> bool:
        """False while the margin is out of reach, so that a roomy disk costs one system call."""
        since_measured = _FASTEST * (time.monotonic() - self._measured_at)
        to_leave = max(self.reserve + MARGIN, (self._largest + since_measured) / TIMES_WHAT_IS_LEFT)
        return self._free - self._owed - since_measured < to_leave

    def _measured(self) -> list[_Writer]:
        self._measured_at, writers = time.monotonic(), list(self._writers.values())
        for writer in writers:
            writer.measure()
        self._post(writers)
        posts = (_Writing(*peer.get("writing", ())) for peer in self._board.peers())
        self._peers = functools.reduce(_Writing.beside, posts, _Writing())
        self._owed = sum(each.owed for each in writers) + self._peers.owed
        self._largest = max((each.size for each in writers), default=0)
        return writers

    def _post(self, writers: list[_Writer]) -> None:
        self._board.post(writing=_Writing.of(writers))

    def _too_large(self, writers: list[_Writer]) -> _Writer | None:
        if not writers:
            return None
        whole = _Writing.of(writers).beside(self._peers)
        left = self._free - whole.owed

        def margin(writer: _Writer) -> int:
            # One that is stopped, here or by a peer, will soon give its room back.
            relief = whole.stopped or writer.size < self._peers.largest_growing
            return MARGIN // 2 if relief else self.reserve + MARGIN

        too_large = [
            each
            for each in writers
            if not each.stopped and each.growth > 0 and each.size >= LARGE
            if left < margin(each) or each.size > TIMES_WHAT_IS_LEFT * (left + whole.coming_back)
        ]
        return max(too_large, key=lambda each: each.size, default=None)

    def _fault_of(self, writer: _Writer) -> GoldcageError:
        """Only a cause of the shortage spends a try, or it would be run again for ever.

        That is one which took half of the room that has gone since its action began, or the
        largest of several which did so together.
        """
        whole = _Writing.of(list(self._writers.values())).beside(self._peers)
        sharers = whole.large if whole.large and writer.size == whole.largest else 1
        gone = writer.room - max(0, self._free - self._owed)
        if 2 * writer.size * sharers < max(gone, LEAST_FOR_A_JOB):
            return Unavailable(_WAS_FULL)
        return HostError(
            f"the worker's disk had no room for more than the {writer.size >> 20} MiB that this "
            "sandbox wrote; give the worker more disk, or write less"
        )
