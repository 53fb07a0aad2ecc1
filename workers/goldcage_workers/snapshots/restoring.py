"""Starts a sandbox from a snapshot: from its memory image if it can, or else from its layers."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from goldcage_core.ledger.jobs.queues import BASE
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.images.store import ImageStore
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.snapshots import disks
from goldcage_workers.snapshots.notes import LAYERS, MEMORY, Notes
from goldcage_workers.snapshots.session_sandbox import SessionSandbox, Setup
from goldcage_workers.snapshots.store import SnapshotStore

log = logging.getLogger(__name__)

MEMORY_TRIES = 2
"""One failure may be the host's passing fault, which must not cost a session its memory."""
REFUSED = "its runtime could not open its memory image"
_NO_FILES = "/"
"""A prefix of no file's name, for a reader of the notes alone."""


def restore(
    record: SnapshotRecord,
    setup: Setup,
    runtime: Runtime,
    store: SnapshotStore,
    *,
    take: Callable[[Shape], Sandbox],
    warm: Sandbox | None = None,
    copy: bool = True,
    will_save: bool = True,
) -> SessionSandbox:
    """Gives the snapshot's sandbox, running. Its `memory_lost` says if it has only the files.

    `take` gives a new sandbox. `warm` is one from `restored_sandbox`, which is used or destroyed.
    Unless it `will_save`, only what the restore itself needs is fetched.
    Raises `SnapshotDamaged`, `SnapshotNotFound`, `SandboxStartError` or `Unavailable`.
    """
    unused = [warm] if warm else []

    def from_memory() -> Sandbox:
        return unused.pop() if unused else _from_memory(record, setup.shape, runtime, store)

    try:
        # Its next save needs all of its parent, which by then may be deleted, as a fork's is.
        with store.open(record, only=None if will_save else _NO_FILES) as opened:
            notes, saved = Notes.read(opened.notes, record.id), opened.saved
        lost = _why_no_memory(record, notes, setup.shape, runtime) or _other_tools(notes, setup)
        for _ in range(0 if lost else MEMORY_TRIES):
            try:
                made = SessionSandbox(setup, from_memory, notes=notes, copy=copy)
            except SandboxStartError as error:
                facts = {"snapshot": record.id, "cause": str(error)}
                log.warning("a memory image could not be opened", extra=facts)
            else:
                made.parent = saved
                return made
    finally:
        for sandbox in unused:
            sandbox.destroy()

    with store.open(record, only=f"{LAYERS}/") as opened, ExitStack() as on_failure:
        new = partial(take, setup.shape)
        made = SessionSandbox(setup, new, notes=notes, copy=copy, memory_lost=lost or REFUSED)
        on_failure.callback(made.destroy)
        made.files.apply(opened.folder, notes.layers)
        on_failure.pop_all()
    made.parent = saved
    return made


def restored_sandbox(
    record: SnapshotRecord, shape: Shape, runtime: Runtime, store: SnapshotStore
) -> Sandbox | None:
    """Opens the memory image, with its agent still frozen. None if only the layers open here."""
    with store.open(record, only=_NO_FILES) as opened:
        notes = Notes.read(opened.notes, record.id)
    if _why_no_memory(record, notes, shape, runtime):
        return None
    return _from_memory(record, shape, runtime, store)


def _from_memory(
    record: SnapshotRecord, shape: Shape, runtime: Runtime, store: SnapshotStore
) -> Sandbox:
    images = ImageStore(runtime.settings.home).get(BASE), shape.image
    with (
        store.open(record, only=f"{MEMORY}/") as opened,
        disks.opened(store, record.disks, images) as paths,
    ):
        return runtime.restore(shape, opened.folder / MEMORY, paths)


def _why_no_memory(
    record: SnapshotRecord, notes: Notes, shape: Shape, runtime: Runtime
) -> str | None:
    if (why := notes.why_no_memory(runtime)) or not notes.memory:
        return why
    # Each host builds a base image of its own, so a memory image brings the one that it ran on.
    if record.image != BASE and notes.memory.image_digest != shape.image.digest:
        return f"image {record.image!r} has changed since it was saved"
    return None


def _other_tools(notes: Notes, setup: Setup) -> str | None:
    """A memory image has the programs that it was saved with, whatever the policy now grants."""
    tools = None if setup.tools is None else tuple(sorted(setup.tools))
    same = not notes.memory or notes.memory.tools == tools
    return None if same else "its profile's tools have changed since it was saved"
