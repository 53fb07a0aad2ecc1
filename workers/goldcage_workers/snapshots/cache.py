"""The snapshots that a worker holds on its disk, as files that a runtime can restore.

Each worker has a folder of its own, locked while it lives. Nothing in it is trusted after that,
so nothing is flushed, and the next worker to start on the host removes what a killed one left.
"""

import fcntl
import os
import shutil
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from goldcage_core.contract.options import MIB
from goldcage_core.errors import GoldcageError, HostError

T = TypeVar("T")

MOST_ENTRIES = 1000
TIDY_EVERY = 5.0
"""Seconds between looks for snapshots that have been deleted."""


@dataclass(eq=False)
class Entry(Generic[T]):
    """One snapshot's place in the cache. Whoever fills it holds its lock."""

    folder: Path
    lock: threading.Lock = field(default_factory=threading.Lock)
    content: T | None = None
    size: int = 0
    users: int = 0
    unwanted: bool = False


class Cache(Generic[T]):
    """Holds entries within `budget` bytes, and leaves `reserve` bytes of the disk free.

    The longest unused go first, and none while it is in use. `existing` says which ids are still
    snapshots'.
    """

    def __init__(
        self, top: Path, budget: int, reserve: int, existing: Callable[[Collection[str]], set[str]]
    ) -> None:
        self._top, self._budget, self._reserve, self._existing = top, budget, reserve, existing
        self._entries: OrderedDict[str, Entry[T]] = OrderedDict()
        self._lock, self._removing = threading.RLock(), threading.Lock()
        self._own: tuple[Path, int] | None = None
        self._untidy = threading.Event()
        self._closed = False
        _remove_leftovers(top)

    def new_folder(self) -> Path:
        """Makes an empty folder on the cache's disk, which is its caller's to remove."""
        with self._lock:
            if self._closed:
                raise HostError("the worker is stopping; try again")
            if not self._own:
                self._own = _locked_folder(self._top)
                threading.Thread(target=self._keep_tidy, name="snapshot-cache", daemon=True).start()
            return Path(tempfile.mkdtemp(dir=self._own[0]))

    @contextmanager
    def using(self, snapshot_id: str) -> Iterator[Entry[T]]:
        """Gives a snapshot's entry, which may be empty, and keeps it in the cache meanwhile."""
        with self._lock:
            if snapshot_id not in self._entries:
                self._entries[snapshot_id] = Entry(self.new_folder())
            self._entries.move_to_end(snapshot_id)
            entry = self._entries[snapshot_id]
            entry.users += 1
        try:
            yield entry
        finally:
            with self._lock:
                entry.users -= 1
                if entry.unwanted or not entry.content or self._over_budget():
                    self._untidy.set()

    def contents(self) -> list[T]:
        """Lists what it holds, the last used first."""
        with self._lock:
            entries = reversed(self._entries.values())
            return [each.content for each in entries if each.content and not each.unwanted]

    def discard(self, snapshot_id: str) -> None:
        """Has an entry removed once nobody uses it, and does not wait for that."""
        with self._lock:
            if entry := self._entries.get(snapshot_id):
                entry.unwanted = True
                self._untidy.set()

    def make_room(self, size: int) -> None:
        """Raises `HostError` unless `size` more bytes leave the disk its reserve."""
        if self._free() < size:
            self._evict(size)
        if (lack := size - self._free()) > 0:
            raise HostError(
                f"the worker's disk lacks {-(-lack // MIB):,} MiB for the snapshot; "
                "try again later, or give the worker more disk"
            )

    def tidy(self) -> None:
        """Removes what is unwanted or too much, and the data of snapshots that are gone."""
        self._evict(0)
        with self._lock:
            ids = list(self._entries)
        if ids:
            for gone in set(ids) - self._existing(ids):
                self.discard(gone)
            self._evict(0)

    def close(self) -> None:
        with self._lock:
            own, self._own, self._closed = self._own, None, True
            self._entries.clear()
        self._untidy.set()
        if own:
            with self._removing:
                shutil.rmtree(own[0], ignore_errors=True)
            os.close(own[1])

    def _keep_tidy(self) -> None:
        while not self._closed:
            self._untidy.wait(TIDY_EVERY)
            self._untidy.clear()
            with suppress(GoldcageError, OSError):  # Redis or the disk is away, and others say so.
                self.tidy()

    def _evict(self, wanted: int) -> None:
        with self._removing:
            while entry := self._take_one(short=self._free() < wanted):
                shutil.rmtree(entry.folder, ignore_errors=True)

    def _take_one(self, *, short: bool) -> Entry[T] | None:
        with self._lock:
            idle = [(name, each) for name, each in self._entries.items() if not each.users]
            useless = [name for name, each in idle if each.unwanted or not each.content]
            if useless:
                return self._entries.pop(useless[0])
            if idle and (short or self._over_budget()):
                return self._entries.pop(idle[0][0])
            return None

    def _over_budget(self) -> bool:
        sizes = [each.size for each in self._entries.values() if each.users or not each.unwanted]
        return len(sizes) > MOST_ENTRIES or sum(sizes) > self._budget

    def _free(self) -> int:
        return shutil.disk_usage(self._top).free - self._reserve


@contextmanager
def _turn(top: Path) -> Iterator[None]:
    """Keeps other workers from a folder that is made but not yet locked."""
    descriptor = os.open(top, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _locked_folder(top: Path) -> tuple[Path, int]:
    top.mkdir(0o700, parents=True, exist_ok=True)
    with _turn(top):
        folder = Path(tempfile.mkdtemp(dir=top))
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return folder, descriptor


def _remove_leftovers(top: Path) -> None:
    with suppress(OSError), _turn(top):
        for folder in top.iterdir():
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
                finally:
                    os.close(descriptor)
