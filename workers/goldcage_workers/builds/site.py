"""What a build may use of its job and its worker, and what it gives back."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from goldcage_core.errors import GoldcageError
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.images.store import Image, ImageStore


class BuildFailed(GoldcageError):
    """Raised when the Dockerfile, or a step of it, is at fault. The job has then failed."""


@dataclass(frozen=True, kw_only=True)
class Built:
    """A finished root file system, in the site's folder, with what its Dockerfile said."""

    rootfs: Path
    env: Mapping[str, str]
    user: str | None
    workdir: str | None


class BuildSite(Protocol):
    """One attempt at a build. Its methods raise once the job is cancelled or out of time."""

    folder: Path
    """Empty and private, on the disk of `images`. It is removed after the build."""
    images: ImageStore
    registries: Sequence[str]
    """The host patterns that the policy lets it pull from."""

    def image(self, name: str) -> Image | None:
        """Gives the tenant's image of this name, or else the operator's, if there is one."""

    def hold(self, key: str, rootfs: Path) -> Image:
        """Moves a tree into this worker's cache, as an unlisted image of the tenant's."""

    def held(self, key: str) -> Image | None:
        """Gives what `hold` was given under `key`, if this worker still has it."""

    def sandbox(self, image: Image) -> AbstractContextManager[Stepper]:
        """Starts a sandbox with the job's limits and its profile's network, for root's steps."""

    def seconds_left(self) -> float:
        """Gives what remains of the job's timeout."""

    def check(self) -> None:
        """Raises if the build must stop."""

    def log(self, data: bytes) -> None:
        """Adds to the job's live output."""

    def cached(self, key: str) -> Iterable[bytes] | None:
        """Gives what an earlier build of this tenant's kept under `key`, which is in hex."""

    def cache(self, key: str, content: Path) -> None:
        """Keeps a file for later builds, if the tenant has room for it."""
