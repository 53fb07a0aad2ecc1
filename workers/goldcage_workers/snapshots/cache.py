"""The snapshots that a host holds on its disk, as files that a runtime can restore.

The worker processes of one fleet share a folder, which each keeps locked while it lives. Nothing
in it is trusted after the last has gone, so nothing is flushed. Each also has a folder of its
own in there, for work in progress, which its peers remove if it is killed.
"""

import fcntl
import os
import secrets
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Generic, TypeVar

from goldcage_core.contract.options import MIB
from goldcage_core.errors import GoldcageError, HostError
from goldcage_workers.runtimes.host.locked import locked
from goldcage_workers.snapshots.cache_entry import Entry, Facts

T = TypeVar("T")

MOST_ENTRIES = 1000
TIDY_EVERY = 5.0
"""Seconds between looks for snapshots that have been deleted, and for what peers have added."""


class Cache(Generic[T]):
    """Holds entries within `budget` bytes, and leaves `reserve` bytes of the disk free.

    The longest unused go first, and none while any process uses it. `existing` says which ids are
    still snapshots'. What this process has made of an entry, a `T`, is kept for as long as that.
    """

    def __init__(
        self,
        folder: Path,
        budget: int,
        reserve: int,
        existing: Callable[[Collection[str]], set[str]],
    ) -> None:
        self._folder, self._entries, self._work = folder, folder / "entries", folder / "work"
        self._budget, self._reserve, self._existing = budget, reserve, existing
        self._lock, self._removing = threading.RLock(), threading.Lock()
        self._known: dict[str, Facts] = {}
        """Replaced whole, so that a heartbeat reads it without waiting for the disk."""
        self._loaded: dict[str, tuple[str, T]] = {}
        self._locks = ExitStack()
        self._own: Path | None = None
        self._untidy = threading.Event()
        self._closed = self._overfull = False
        with suppress(OSError):  # The first use tries again, and says what is wrong.
            self._joined()

    def new_folder(self) -> Path:
        """Makes an empty folder on the cache's disk, which is its caller's to remove."""
        return Path(tempfile.mkdtemp(dir=self._joined()))

    @contextmanager
    def using(self, snapshot_id: str) -> Iterator[Entry]:
        """Gives a snapshot's entry, which may be empty, and keeps it in the cache meanwhile."""
        self._joined()
        entry, before = Entry(self._entries / snapshot_id), self._known.get(snapshot_id, Facts())
        try:
            with entry.in_use():
                yield entry
        finally:
            with self._lock, suppress(OSError):
                facts = entry.facts()
                self._known = self._known | {snapshot_id: facts}
                if self._overfull or not facts.used_at or facts.size != before.size:
                    self._untidy.set()

    def loaded(self, entry: Entry) -> T | None:
        """Gives what this process last made of the entry, unless that has changed since."""
        filling, content = self._loaded.get(entry.folder.name, (None, None))
        return content if filling == entry.facts().filling else None

    def remember(self, entry: Entry, content: T) -> T:
        """Its caller is `filling` the entry."""
        with self._lock:
            name, facts = entry.folder.name, entry.facts()
            self._loaded[name], self._known = (facts.filling, content), self._known | {name: facts}
        return content

    def ready(self) -> list[str]:
        """Lists the ids of the entries that are ready, the last used first."""
        newest = sorted(self._known.items(), key=lambda each: -each[1].used_at)
        return [name for name, facts in newest if facts.ready and facts.used_at]

    def discard(self, snapshot_id: str) -> None:
        """Has an entry removed once nobody uses it, and does not wait for that."""
        with self._lock, suppress(OSError):
            Entry(self._entries / snapshot_id).mark(0)
            self._known = self._known | {snapshot_id: Facts()}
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
        _remove_deserted(self._work)
        self._evict(0)
        if (ids := list(self._known)) and (gone := set(ids) - self._existing(ids)):
            for snapshot_id in gone:
                Entry(self._entries / snapshot_id).mark(0)
            self._evict(0)

    def close(self) -> None:
        with self._lock:
            own, self._own, self._closed = self._own, None, True
            self._known, self._loaded = {}, {}
        self._untidy.set()
        if own:
            with self._removing:
                shutil.rmtree(own, ignore_errors=True)
            self._locks.close()
            with suppress(OSError), locked(self._folder.parent):
                _remove_deserted(self._folder.parent)

    def _joined(self) -> Path:
        """Returns this process's own folder."""
        with self._lock, ExitStack() as locks:
            if self._closed:
                raise HostError("the worker is stopping; try again")
            if self._own:
                return self._own
            (top := self._folder.parent).mkdir(0o700, parents=True, exist_ok=True)
            with locked(top):  # Keeps others from a folder that is made but not yet locked.
                _remove_deserted(top)
                for folder in (self._entries, self._work):
                    folder.mkdir(parents=True, exist_ok=True)
                locks.enter_context(locked(self._folder, fcntl.LOCK_SH))
                locks.enter_context(locked(own := Path(tempfile.mkdtemp(dir=self._folder))))
                own = own.rename(self._work / own.name)  # Only now, or it could look deserted.
            _remove_deserted(self._work)
            self._own, self._locks = own, locks.pop_all()
            self._untidy.set()
            threading.Thread(target=self._keep_tidy, name="snapshot-cache", daemon=True).start()
            return own

    def _keep_tidy(self) -> None:
        while not self._closed:
            self._untidy.wait(TIDY_EVERY)
            self._untidy.clear()
            with suppress(GoldcageError, OSError):  # Redis or the disk is away, and others say so.
                self.tidy()

    def _evict(self, wanted: int) -> None:
        with self._removing:
            oldest = sorted(self._survey().items(), key=lambda each: each[1].used_at)
            count, size, spared = len(oldest), sum(facts.size for _, facts in oldest), False
            for name, facts in oldest:
                too_much = count > MOST_ENTRIES or size > self._budget
                if facts.used_at and not too_much and self._free() >= wanted:
                    break
                if self._remove(name, facts):
                    count, size = count - 1, size - facts.size
                else:
                    spared = True
            self._overfull = spared

    def _remove(self, name: str, facts: Facts) -> bool:
        entry, target = Entry(self._entries / name), self._joined() / secrets.token_hex(8)
        with self._lock:
            if entry.facts() != facts or not entry.move_if_idle(target):  # It has just been used.
                return not entry.folder.exists()
            self._known = {other: each for other, each in self._known.items() if other != name}
            self._loaded.pop(name, None)
        shutil.rmtree(target, ignore_errors=True)
        return True

    def _survey(self) -> dict[str, Facts]:
        with self._lock:
            known = {
                name: Entry(self._entries / name).facts() for name in os.listdir(self._entries)
            }
            self._known = known
            self._loaded = {name: each for name, each in self._loaded.items() if name in known}
            return known

    def _free(self) -> int:
        return shutil.disk_usage(self._folder.parent).free - self._reserve


def _remove_deserted(top: Path) -> None:
    """Removes each folder that no process has locked."""
    for folder in top.iterdir():
        with suppress(OSError), locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(folder, ignore_errors=True)
