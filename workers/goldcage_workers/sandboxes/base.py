"""What a runtime must do: give the guest agent a home and a byte stream, then destroy it."""

import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from goldcage._errors import GoldcageError
from goldcage._settings import Settings
from goldcage._terms import Risk
from goldcage_workers.images import BASE, Image, ImageStore
from goldcage_workers.sandboxes.task import Task


class SandboxStartError(GoldcageError):
    """The action never began, so another try is safe."""


@dataclass(frozen=True, kw_only=True)
class Shape:
    """All that is fixed when a sandbox starts. Equal shapes give interchangeable sandboxes."""

    image: Image
    memory_mb: int = 512
    cpus: float = 1
    disk_mb: int = 1024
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

    @abstractmethod
    def hold_until(self, deadline: float) -> None:
        """Has the sandbox killed at `deadline` (`time.monotonic`), even if this process is frozen.

        Each call replaces the last. Any thread may call it, also after `destroy`.
        """

    @abstractmethod
    def kill(self) -> None:
        """Stops everything inside, without waiting. Any thread may call it, at any time."""

    @abstractmethod
    def out_of_memory(self) -> bool:
        """Whether the host killed something in it at its memory limit. Ask before `destroy`."""

    @abstractmethod
    def consumed(self) -> Consumed:
        """Since it started, or since `reset_usage`. Ask before `destroy`."""

    def reset_usage(self) -> None:  # noqa: B027
        """Needed only where a sandbox serves more than one action."""

    def pause(self) -> None:  # noqa: B027
        """It will be idle until `resume`. Needed only where idling costs CPU time."""

    def resume(self) -> None:  # noqa: B027
        """Undoes `pause`."""

    def resident_bytes(self) -> int:
        """The host memory that it holds now."""
        return self.consumed().peak_memory_bytes

    @abstractmethod
    def destroy(self) -> None:
        """Kills it and removes every trace. Safe to repeat."""


class Runtime(ABC):
    """Makes sandboxes of one kind. Its methods are called from many threads."""

    name: ClassVar[str]
    risk: ClassVar[Risk]
    shares_kernel: ClassVar[bool] = False
    """Whether the actions of one batch may take turns in one of its sandboxes."""
    holds_sessions: ClassVar[bool] = True
    """Whether one of its sandboxes can run many steps."""
    runs_wasm: ClassVar[bool] = False
    """Whether it runs Wasm modules instead of Linux processes."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def usual_image(self, images: ImageStore) -> Image:
        """The image of an action that names none."""
        return images.get(BASE)

    def echo(self, word: str) -> Task:
        """A task that prints `word` and a newline, to show that the runtime works."""
        return Task(kind="command", args=["echo", word])

    @abstractmethod
    def check(self) -> list[str]:
        """Looks the host over, quickly and starting nothing, and returns advice for `doctor`.

        Raises `HostError`, with the cause and the mend, if sandboxes cannot run here.
        """

    @abstractmethod
    def start(self, shape: Shape) -> Sandbox:
        """A new sandbox. Raises `SandboxStartError`, leaving nothing behind."""

    @abstractmethod
    def sweep(self) -> int:
        """Removes what dead workers left, never a live one's, and returns how many sandboxes."""

    @abstractmethod
    def close(self) -> None:
        """Destroys all that this runtime still holds."""
