"""One of a host's images, and the folder that holds it.

    manifest.json    never missing
    rootfs           its files, which never change once they are there
    *.erofs          the same, packed (`packed`). An image from the store comes as one of these
    held             an empty file, if it came so

An `Image` holds a shared lock on its `rootfs`, or else on `held`, for as long as it lives, and
pruning passes over what is locked. So whoever runs a sandbox keeps its `Image`, and the files stay.
"""

import fcntl
import json
import os
import re
import time
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from goldcage_core.errors import HostError
from goldcage_core.explain import quote
from goldcage_workers.images.digest import digest_of
from goldcage_workers.images.erofs.layout import Tree
from goldcage_workers.images.erofs.trees import Folder

BASE = "base"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")
AS_TREE, AS_FILE = 1, 2
"""The manifest's versions, by how the image came."""
HELD = "held"
AS_FETCHED = "packed-v1-plain.erofs"

Kind = Literal["linux", "wasm"]


class Hold:
    """A shared lock on an image's folder, let go with the last reference to it."""

    def __init__(self, folder: Path) -> None:
        try:
            fd = os.open(folder / "rootfs", os.O_RDONLY | os.O_DIRECTORY)
        except FileNotFoundError:
            fd = os.open(folder / HELD, os.O_RDONLY)
        weakref.finalize(self, os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_SH)


@dataclass(frozen=True)
class Image:
    """A root file system and its environment. Its files stay on disk for as long as it is held."""

    name: str
    digest: str
    """SHA-256, in hex, of the files, the environment, `user` and `workdir`."""
    rootfs: Path
    """An image from the store has nothing there until `packed.tree` is called."""
    env: tuple[tuple[str, str], ...] = ()
    kind: Kind = "linux"
    origin: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What it was last built from, for people and for builders that would skip a build."""
    built: float = field(default=0, compare=False)
    user: str | None = field(default=None, compare=False)
    workdir: str | None = field(default=None, compare=False)
    """With `user`, what its Dockerfile asked for. They are for adapters, and are no defaults."""
    _hold: Hold | None = field(default=None, compare=False, repr=False)

    @property
    def folder(self) -> Path:
        """Where its manifest lies, with all that is made of it."""
        return self.rootfs.parent

    def __hash__(self) -> int:
        return hash(self.digest)  # The pool asks many times for each job.


class Manifest(NamedTuple):
    """What an image has besides its files."""

    env: Mapping[str, str]
    kind: Kind = "linux"
    origin: Mapping[str, str] | None = None
    user: str | None = None
    workdir: str | None = None

    def digest(self, files: Path | Tree, tenant: str = "") -> str:
        asked = self._asked()
        salt = ("" if self.kind == "linux" else self.kind) + (json.dumps(asked) if asked else "")
        # No two tenants share a copy: its times are not in the digest, and its speed would tell.
        settings = salt + (tenant and f"/{tenant}/") + json.dumps(sorted(self.env.items()))
        return digest_of(Folder(files) if isinstance(files, Path) else files, settings)

    def text(self, version: int) -> str:
        facts = {"env": dict(self.env), "kind": self.kind, "origin": dict(self.origin or {})}
        return json.dumps({"version": version, **facts, "built": time.time(), **self._asked()})

    def _asked(self) -> dict[str, str]:
        pairs = ("user", self.user), ("workdir", self.workdir)
        return {key: value for key, value in pairs if value}


def check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise HostError(f"{quote(name)} cannot name an image; use letters, digits and _.-")


def read(name: str, folder: Path, listed: Path) -> Image:
    """Holds the image in `folder`. A user who may not enter that gets the manifest at `listed`."""
    mend = "run `sudo goldcage setup`" if name == BASE else "build it again"
    try:
        try:
            hold, path = Hold(folder), folder / "manifest.json"
        except PermissionError:
            hold, path = None, listed
        manifest = json.loads(path.read_bytes())
        if manifest["version"] not in (AS_TREE, AS_FILE):
            raise HostError(
                f"image {quote(name)} was built by another version of Goldcage; "
                f"upgrade Goldcage, or {mend}"
            )
        env, kind = tuple(manifest["env"].items()), manifest.get("kind", "linux")
        origin, built = manifest.get("origin", {}), manifest.get("built", 0)
        built = built or path.stat().st_mtime
        asked = manifest.get("user"), manifest.get("workdir")
        return Image(name, folder.name, folder / "rootfs", env, kind, origin, built, *asked, hold)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise HostError(f"image {quote(name)} is damaged in {folder}; {mend}") from None
