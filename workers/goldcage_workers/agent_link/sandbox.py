"""A running sandbox as the host holds it, whichever runtime made it."""

import math
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from goldcage_core.contract.options import USUAL_PROCESSES
from goldcage_core.errors import GoldcageError
from goldcage_workers.images.store import Image


class SandboxStartError(GoldcageError):
    """Raised when the action never began, so another try is safe."""


class CheckpointError(GoldcageError):
    """Raised when a sandbox's memory image could not be written."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    """The image and limits that are fixed when a sandbox starts.

    Equal shapes give interchangeable sandboxes.
    """

    image: Image
    memory_mb: int = 512
    cpus: float = 1
    disk_mb: int = 1024
    max_processes: int = USUAL_PROCESSES
    shared: bool = False
    """Whether a batch's actions will take turns in it, so that CPU matters more than latency."""


@dataclass(frozen=True, kw_only=True)
class Consumed:
    """What a sandbox has used, measured from outside, the runtime's overhead included."""

    cpu_seconds: float = 0
    peak_memory_bytes: int = 0


class Sandbox(ABC):
    """One sandbox whose agent has greeted and waits for work."""

    id: str
    stream: socket.socket
    warm: bool = False
    """Whether it was waiting in the pool when it was taken."""
    spoiled: bool = False
    """Whether its last action ended in any way but a plain exit, fully reported."""
    disks: Mapping[str, Path] = MappingProxyType({})
    """The read-only files that it runs on, which its memory image needs byte for byte."""

    @abstractmethod
    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        """Has the sandbox suspended at `suspend_at` and killed at `deadline` (`time.monotonic`).

        Both happen even if this process is frozen. Each call replaces the last, and so may end
        a suspension. Any thread may call it, also after `destroy`.
        """

    def now(self) -> float:
        """Reads the clock for its deadlines, which stands still while it is suspended."""
        return time.monotonic()

    def suspended(self) -> float:
        """Gives the seconds for which it has been suspended in all."""
        return 0

    @abstractmethod
    def kill(self) -> None:
        """Stops everything inside, without waiting. Any thread may call it, at any time."""

    @abstractmethod
    def out_of_memory(self) -> bool:
        """Says whether it met its memory limit on the host, and is of no more use.

        Ask before `destroy`.
        """

    def outlive_offenders(self) -> None:  # noqa: B027
        """Has lack of memory kill the largest process from now on, and spare the rest.

        It is needed only where the host's kernel enforces the limit.
        """

    def memory_kills(self) -> int:
        """Returns a count that rises whenever the host finds one of its processes out of memory."""
        return 0

    def stopwatch(self) -> Callable[[], float]:
        """Returns what reads the seconds of processor time that its processes use from now on.

        `reset_usage` must not set it back, as a session's steps begin while its processes run.
        """
        before = self.consumed().cpu_seconds
        return lambda: self.consumed().cpu_seconds - before

    @abstractmethod
    def consumed(self) -> Consumed:
        """Returns what it has used since it started, or since `reset_usage`.

        Ask before `destroy`.
        """

    def verify(self) -> None:  # noqa: B027
        """Raises if the host let the sandbox down, so that its action's ending means nothing.

        `Unavailable` costs the job no try; any other `GoldcageError` does. Ask before `destroy`.
        """

    def note_unused(self) -> None:  # noqa: B027
        """Tells the host that it has run no action, and will run none before `reset_usage`."""

    def reset_usage(self) -> None:  # noqa: B027
        """Has `consumed` count from now.

        It is needed only where a sandbox serves more than one action.
        """

    def pause(self) -> None:  # noqa: B027
        """Freezes the sandbox, which will be idle until `resume`.

        It is needed only where idling costs CPU time.
        """

    def resume(self) -> None:  # noqa: B027
        """Undoes `pause`."""

    def checkpoint(self, folder: Path) -> None:
        """Writes its memory image into an empty folder, and runs on. Its agent must be frozen.

        It may replace `stream`. If it raises `CheckpointError`, the sandbox may still be whole.
        """
        raise CheckpointError("this runtime saves no memory")

    def resident_bytes(self) -> int:
        """Returns the host memory that it holds now."""
        return self.consumed().peak_memory_bytes

    @abstractmethod
    def destroy(self) -> None:
        """Kills it and removes every trace. Safe to repeat."""
