"""A stage of a build, as its steps have left it so far."""

import hashlib
import json
import posixpath
from collections import ChainMap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from goldcage_core.dockerfile.syntax import Instruction
from goldcage_core.dockerfile.variables import expand
from goldcage_workers.builds.archives import apply_layer
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.store import Image

CACHE_VERSION = 1
"""Part of every key, so that a release which makes other layers finds none of these."""


@dataclass(kw_only=True)
class State:
    """A stage's files and settings.

    The files are held twice: as a tree on the host, and as the layers that make the same tree of
    `image` in a sandbox.
    """

    image: Image | None
    """None is `scratch`."""
    rootfs: Path
    layers: list[Path] = field(default_factory=list)
    history: str
    """A hash of the image and the layers."""
    env: dict[str, str]
    arguments: dict[str, str] = field(default_factory=dict)
    user: str | None = None
    workdir: str | None = None
    shell: tuple[str, ...] = ("/bin/sh", "-c")

    @property
    def variables(self) -> dict[str, str]:
        return self.arguments | self.env

    def expand(self, word: str, step: Instruction) -> str:
        return expand(word, ChainMap(self.env, self.arguments).get, step.escape)

    def absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self.workdir or "/", path)).lstrip("/")

    def key(self, *more: object) -> str:
        return hashlib.sha256(json.dumps([CACHE_VERSION, self.history, *more]).encode()).hexdigest()

    def add(self, layer: Path, digest: str, workspace: Workspace) -> None:
        apply_layer(layer, self.rootfs, workspace)
        self.layers.append(layer)
        self.history = self.key(digest)

    def fork(self, workspace: Workspace) -> Self:
        return replace(
            self,
            rootfs=workspace.copy_of(self.rootfs),
            layers=list(self.layers),
            env=dict(self.env),
            arguments=dict(self.arguments),
        )
