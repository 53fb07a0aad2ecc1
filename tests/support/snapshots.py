"""Saves and reads snapshots of plain files, with no sandbox."""

import tempfile
from pathlib import Path

import pytest

from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_core.policy.tenants import Allowance
from goldcage_workers.snapshots.store import SnapshotStore
from tests.support.storage import objects

FACTS = {
    "tenant": "default",
    "session": "5" * 24,
    "risk": "medium",
    "runtime": "gvisor",
    "image": "base",
    "memory_mb": 512,
    "cpus": 1,
    "disk_mb": 1024,
    "memory": True,
}
UNLIMITED = Allowance()


class Saver:
    """Plays workers that save files. Each read is a new worker's, and so comes from the store."""

    def __init__(self, ledger, folder):
        self.ledger, self._folder, self._stores = ledger, folder, []
        self.store = self.worker()

    def worker(self, home=None, **options):
        home = home or Path(tempfile.mkdtemp(dir=self._folder))
        self._stores.append(store := SnapshotStore(self.ledger.connection, home, **options))
        return store

    def save(
        self, files, parent=None, inherit=(), *, notes=None, allowance=UNLIMITED, by=None, **facts
    ):
        store, hidden = by or self.store, facts.pop("hidden", False)
        with store.staging() as folder:
            for name, content in files.items():
                (folder / name).parent.mkdir(exist_ok=True)
                (folder / name).write_bytes(content)
            facts = SnapshotFacts(**FACTS | facts, parent=parent and parent.record.id)
            return store.save(folder, facts, notes or {}, allowance, parent, inherit, hidden)

    def take(self, *arguments, name=None, keep=None, **options):
        saved = self.save(*arguments, **options)
        self.store.commit(saved, name, keep)
        return saved

    def read(self, saved, only=None, by=None):
        with (by or self.worker()).open(saved.record, only) as opened:
            return files_in(opened.folder)

    def charged(self, tenant="default"):
        return self.ledger.storage.standing(tenant=tenant).holders[0].store_bytes

    def left(self):
        """The store's keys, once all that is due has been swept."""
        self.ledger.reaper.reap()
        self.ledger.sweeper.sweep()
        return set(objects(self.ledger))

    def assert_nothing_left(self):
        assert self.left() == set()
        assert self.ledger.connection.redis.keys("goldcage:*snapshot*") == []
        assert self.ledger.storage.standing().holders == []

    def close(self):
        for store in self._stores:
            store.close()


def files_in(folder):
    found = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.fixture
def saver(ledger, tmp_path):
    yield (saver := Saver(ledger, tmp_path))
    saver.close()
