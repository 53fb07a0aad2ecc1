"""Saves a running sandbox as a snapshot: its layers, its memory image and its notes."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from goldcage_core.errors import GoldcageError, HostError
from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_core.policy.tenants import Allowance
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.freezing import Frozen
from goldcage_workers.guest import protocol
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.snapshots import disks
from goldcage_workers.snapshots.notes import MEMORY, MemoryNotes, Notes
from goldcage_workers.snapshots.session_sandbox import SessionSandbox
from goldcage_workers.snapshots.store import Saved, SnapshotStore

MOST_EXPORTS = 4
"""A leaving session's layers are made again if a command ends meanwhile, to have all its files."""

Describe = Callable[[], tuple[SnapshotFacts, Mapping[str, Any]]]
"""Gives the facts, and the session's own notes, at the instant that is saved. It may raise."""


class Saver:
    """Saves one sandbox, again and again. Each save stores only what the last one kept lacks."""

    def __init__(self, saved: SessionSandbox, runtime: Runtime, store: SnapshotStore) -> None:
        self._of, self._runtime, self.store = saved, runtime, store
        self._lock = threading.Lock()
        self.left: Saved | None = None
        """The last state of a sandbox that was killed once it was saved."""

    def save(
        self,
        describe: Describe,
        allowance: Allowance,
        *,
        hidden: bool,
        leaving: bool = False,
        no_memory: str | None = None,
    ) -> Saved:
        """Stores a snapshot, which lapses unless it is committed. Raises `GoldcageError`.

        The sandbox runs on, unless it is `leaving` and this succeeds. `no_memory` is a reason to
        save its files alone.
        """
        with self._lock:
            if self.left and hidden:  # A step ended just as the sandbox left, and is in that state.
                return self.left
            try:
                with self.store.staging() as folder:
                    return self._save(folder, describe, allowance, hidden, leaving, no_memory)
            except GoldcageError:
                raise
            except Broken as error:
                raise GoldcageError(self._of.stepper.ended or str(error)) from None
            except OSError as error:
                raise HostError(f"its worker's disk failed: {error.strerror}") from None

    def kept(self, saved: Saved) -> None:
        """Hears that the last save is committed, so that the next can build on it."""
        self._of.files.kept()
        self._of.parent = saved

    def _save(
        self,
        folder: Path,
        describe: Describe,
        allowance: Allowance,
        hidden: bool,
        leaving: bool,
        no_memory: str | None,
    ) -> Saved:
        of = self._of
        with_memory = self._runtime.checkpoints and not no_memory
        digests = disks.keep(self.store, of.sandbox.disks) if with_memory else {}
        with ExitStack() as freeze:
            for more in reversed(range(MOST_EXPORTS)):
                finished, layers = of.stepper.finished, of.files.export(folder)
                if with_memory or leaving:
                    frozen = freeze.enter_context(of.stepper.frozen(leaving=leaving))
                if not (leaving and more and of.stepper.finished != finished):
                    break
                freeze.close()
                (folder / layers[-1]).unlink()
            facts, own = describe()
            notes = Notes(
                memory=self._checkpoint(folder / MEMORY, frozen) if with_memory else None,
                layers=layers,
                env=of.env,
                interpreters=of.stepper.interpreters,
                proxy=of.proxy.notes() if of.proxy else None,
                **({"no_memory": no_memory} if no_memory else {}),
                **own,
            )
            # One that leaves stays frozen, or what it did from now on would be undone.
            if not leaving:
                freeze.close()
            saved = self.store.save(
                folder,
                facts.model_copy(update={"memory": with_memory, "disks": digests}),
                notes.model_dump(mode="json"),
                allowance,
                of.parent,
                inherit=[name for name in layers if not (folder / name).exists()],
                hidden=hidden,
            )
            if leaving:
                self.left = saved
                frozen.leave()
        return saved

    def _checkpoint(self, folder: Path, frozen: Frozen) -> MemoryNotes:
        setup, sandbox = self._of.setup, self._of.sandbox
        folder.mkdir()
        sandbox.checkpoint(folder)
        return MemoryNotes(
            runtime=self._runtime.name,
            compatibility=self._runtime.compatibility(),
            protocol=protocol.VERSION,
            image_digest=setup.shape.image.digest,
            tools=None if setup.tools is None else tuple(sorted(setup.tools)),
            stepper=frozen.state,
        )
