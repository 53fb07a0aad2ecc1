"""What a worker must know of a saved sandbox, besides its memory image and its layers."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from goldcage_core.errors import GoldcageError, SnapshotDamaged
from goldcage_workers.guest import protocol
from goldcage_workers.runtimes.base import Runtime

VERSION = 1
MEMORY = "memory"
LAYERS = "layers"
"""With `MEMORY`, the two folders of a snapshot."""


class _Noted(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class NotedProcess(_Noted):
    """A process that was running, as a copy's job for it would describe it."""

    pid: int
    kind: str
    terminal: tuple[int, int] | None = None
    labels: dict[str, str] = {}
    timed: bool = False


class MemoryNotes(_Noted):
    """What a memory image opens on, and the host's side of the agent that is frozen in it."""

    runtime: str
    compatibility: str
    protocol: int
    image_digest: str
    tools: tuple[str, ...] | None = None
    stepper: dict[str, Any]


class Notes(_Noted):
    """A snapshot's notes. A later release may add fields, and changes the version otherwise."""

    version: int = VERSION
    memory: MemoryNotes | None = None
    no_memory: str = "it was saved on a runtime that keeps only files"
    """Why it has no `memory`, if it has none."""
    layers: list[str] = []
    env: dict[str, str] = {}
    """The session's own, without its proxy's."""
    interpreters: list[str] = []
    """The named ones, each of which is told of its loss if only the files come back."""
    proxy: dict[str, Any] | None = None
    processes: dict[str, NotedProcess] = {}
    """By their keys in the sandbox. Watches are not among them."""
    streams: dict[str, Any] | None = None
    """The processes' input and output, for the clients that were attached to them."""

    @classmethod
    def read(cls, stored: dict[str, Any], snapshot_id: str) -> "Notes":
        if stored.get("version", VERSION) != VERSION:
            raise GoldcageError(
                f"snapshot {snapshot_id} was made by a newer Goldcage; upgrade the workers"
            )
        try:
            return cls.model_validate(stored)
        except ValidationError:
            raise SnapshotDamaged(
                f"snapshot {snapshot_id} is damaged: its notes cannot be read; use another"
            ) from None

    def why_no_memory(self, runtime: Runtime) -> str | None:
        """Says why this runtime cannot open the memory image, if it cannot."""
        if not (memory := self.memory):
            return self.no_memory
        if memory.runtime != runtime.name or not runtime.checkpoints:
            return f"it was saved on {memory.runtime}, and restored on {runtime.name}"
        if memory.protocol != protocol.VERSION:
            return "it was saved by another release of Goldcage"
        if memory.compatibility != runtime.compatibility():
            return f"it was saved on another release of {runtime.name}, or another processor"
        return None
