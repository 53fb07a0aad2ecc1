"""The interface of a runtime, which gives the guest agent a sandbox and a byte stream."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Risk
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError, Shape
from goldcage_workers.agent_link.task import Task
from goldcage_workers.images.store import BASE, Image, ImageStore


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
    checkpoints: ClassVar[bool] = False
    """Whether it can write a sandbox's memory image, and start others from that."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def usual_image(self, images: ImageStore) -> Image:
        """Returns the image of an action that names none."""
        return images.get(BASE)

    def echo(self, word: str) -> Task:
        """Returns a task that prints `word` and a newline, to show that the runtime works."""
        return Task(kind="command", args=["echo", word])

    @abstractmethod
    def check(self) -> list[str]:
        """Looks the host over, quickly and starting nothing, and returns advice for `doctor`.

        Raises `HostError`, with the cause and the mend, if sandboxes cannot run here.
        """

    @abstractmethod
    def start(self, shape: Shape) -> Sandbox:
        """Starts a new sandbox. Raises `SandboxStartError`, leaving nothing behind.

        If the host's disk is full, it raises `Unavailable` instead.
        """

    def has_cheap(self, shape: Shape) -> bool:
        """Says whether `start_cheaply` gives a sandbox that runs faster on a full host."""
        return False

    def start_cheaply(self, shape: Shape) -> Sandbox:
        """Does as `start` with the least processor time. The sandbox is for a single action."""
        return self.start(shape)

    def compatibility(self) -> str:
        """Names all that a memory image depends on. It opens only where this is the same."""
        return self.name

    def restore(self, shape: Shape, folder: Path, disks: Mapping[str, Path]) -> Sandbox:
        """Starts a sandbox from the memory image in `folder`, and raises as `start` does.

        Its agent is still frozen. The folder is left unchanged, and may go once this returns.
        """
        raise SandboxStartError(f"{self.name} restores no memory image")

    @abstractmethod
    def sweep(self) -> int:
        """Removes what dead workers left, never a live one's, and returns how many sandboxes."""

    @abstractmethod
    def close(self) -> None:
        """Destroys all that this runtime still holds."""
