"""Copies of snapshots, as a warm pool asks for them."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_workers.agent_link.sandbox import Sandbox, Shape
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.snapshots.restoring import restored_sandbox
from goldcage_workers.snapshots.store import SnapshotStore

LOOK_FOR_DELETIONS = 2.0
"""Seconds between looks at whether the snapshots of waiting copies are still there."""


@dataclass(frozen=True)
class Copy:
    """A kind of sandbox: one restored from this snapshot. Equal ones are interchangeable."""

    snapshot: str
    shape: Shape
    record: SnapshotRecord = field(compare=False, repr=False)


class Copies:
    """Restores snapshots on one runtime, and notices when they go."""

    def __init__(self, runtime: Runtime, store: SnapshotStore) -> None:
        self._runtime, self._store = runtime, store
        self._closed = threading.Event()

    def restore(self, copy: Copy) -> Sandbox | None:
        """Gives a sandbox whose agent is still frozen, or None if the memory image is of no use."""
        return restored_sandbox(copy.record, copy.shape, self._runtime, self._store)

    def gone(self, copy: Copy) -> bool:
        """Says whether its snapshot has been deleted, or has expired."""
        return not self._store.records.find(copy.record.tenant, copy.snapshot)

    def watch(self, wanted: Callable[[], list[Copy]], forget: Callable[[Copy], None]) -> None:
        """Until `close`, calls `forget` for each wanted copy whose snapshot is gone."""
        while not self._closed.wait(LOOK_FOR_DELETIONS):
            with suppress(GoldcageError):  # While Redis is away, no job can ask for one either.
                for copy in filter(self.gone, wanted()):
                    forget(copy)

    def close(self) -> None:
        self._closed.set()
