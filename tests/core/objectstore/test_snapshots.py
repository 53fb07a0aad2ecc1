"""Snapshots on each kind of store."""

from tests.support.snapshots import saver as saver
from tests.support.storage import MIB, noise


def test_a_snapshot_outlives_its_parent_and_then_leaves_nothing(store, saver, ledger):
    parent = saver.take({"memory/pages": noise(5 * MIB)})
    child = saver.take(files := {"memory/pages": noise(5 * MIB) + b"more"}, parent)
    assert child.record.stored < 5000
    ledger.snapshots.delete("default", parent.record.id)
    saver.left()
    assert saver.read(child) == files
    ledger.snapshots.delete("default", child.record.id)
    saver.assert_nothing_left()
