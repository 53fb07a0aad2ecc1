"""The root file systems that sandboxes start from.

Under `$GOLDCAGE_HOME/images`:

    sha256/DIGEST/rootfs          never changed once it is there
    sha256/DIGEST/manifest.json
    names/NAME                    a link to one of the above
    derived/DIGEST-KEY            likewise, for an image made from image DIGEST
    pulled/DIGEST-SIZE            likewise, for an image from the store
    listed/DIGEST.json            a copy of a named image's manifest, for users other than root
    staging/                      images being built
    logs/NAME.log                 the output of a build that failed

Images keep their own owners and modes, so only root may enter `sha256` and `staging`. Otherwise
a user of the host could read a tenant's files, or leave one in the /tmp that every sandbox sees.

An `Image` holds a shared lock on its `rootfs` for as long as it lives, and `prune` passes over
what is locked. So whoever runs a sandbox keeps its `Image`, and the files stay.
"""

import ctypes
import fcntl
import gc
import json
import os
import re
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from goldcage_core.errors import HostError
from goldcage_core.explain import nearest, quote
from goldcage_workers.images.files import digest_of

BASE = "base"
MANIFEST_VERSION = 1
_COLLECT_EVERY = 5.0
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}")

Kind = Literal["linux", "wasm"]


class _Hold:
    """A shared lock on a folder, let go with the last reference to it."""

    def __init__(self, folder: Path) -> None:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, fd)
        fcntl.flock(fd, fcntl.LOCK_SH)


@dataclass(frozen=True)
class Image:
    """A root file system and its environment. Its files stay on disk for as long as it is held."""

    name: str
    digest: str
    """SHA-256, in hex, of the files, the environment, `user` and `workdir`."""
    rootfs: Path
    env: tuple[tuple[str, str], ...] = ()
    kind: Kind = "linux"
    origin: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What it was last built from, for people and for builders that would skip a build."""
    built: float = field(default=0, compare=False)
    user: str | None = field(default=None, compare=False)
    workdir: str | None = field(default=None, compare=False)
    """With `user`, what its Dockerfile asked for. They are for adapters, and are no defaults."""
    _hold: _Hold | None = field(default=None, compare=False, repr=False)

    @property
    def folder(self) -> Path:
        """Where its manifest lies, with all that is made of it."""
        return self.rootfs.parent

    def __hash__(self) -> int:
        return hash(self.digest)  # The pool asks many times for each job.


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise HostError(f"{quote(name)} cannot name an image; use letters, digits and _.-")


class ImageStore:
    """This host's images. A reader sees a whole image or none, and never waits for a build."""

    def __init__(self, home: Path) -> None:
        self.root = home.absolute() / "images"
        self._known: dict[str, Image] = {}
        self._lent: weakref.WeakSet[_Hold] = weakref.WeakSet()
        self._bases: set[Image] = set()
        self._collect_at = 0.0
        self._deriving = threading.Lock()

    def names(self, kind: Kind | None = None) -> list[str]:
        """Lists the images' names, or those of one kind.

        It also lets go of the images that were removed or replaced since they were asked for.
        """
        self._forget_stale()
        try:
            names = sorted(filter(_NAME.fullmatch, os.listdir(self.root / "names")))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise HostError(f"cannot read {self.root}: {error.strerror}") from None
        if kind is None:
            return names
        return [each.name for each in filter(None, map(self._sound, names)) if each.kind == kind]

    def get(self, name: str) -> Image:
        """Returns the image of this name. That costs one system call, once the image is known."""
        if _NAME.fullmatch(name) and (image := self._follow(f"names/{name}", name)):
            return image
        names = self.names()
        if name == BASE or not names:
            raise HostError(f"image {quote(name)} is not in {self.root}; run `sudo goldcage setup`")
        raise HostError(f"unknown image {quote(name)}; {nearest(name, names)}")

    def derive(self, parent: Image, key: str, fill: Callable[[Path], None]) -> Image:
        """Returns an unlisted image made from `parent`, which `fill` lays out once.

        It lasts while `parent` has a name.
        """
        link = f"derived/{parent.digest}-{key}"
        if image := self._follow(link, parent.name):
            return image
        # The jobs of a batch arrive together, and one of them can do the work for all.
        with self._deriving:
            if image := self._follow(link, parent.name):
                return image
            with self.staging() as folder:
                fill(rootfs := folder / "rootfs")
                env, user, workdir = dict(parent.env), parent.user, parent.workdir
                return self._install(
                    link, parent.name, rootfs, env, parent.kind, {}, user=user, workdir=workdir
                )

    def log_of(self, name: str) -> Path:
        """Returns where the log of this image's failed build is kept."""
        check_name(name)
        return self.root / "logs" / f"{name}.log"

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yields an empty private folder to build in."""
        area = self.root / "staging"
        with ExitStack() as stack:
            with self._locked():
                area.mkdir(mode=0o700, exist_ok=True)
                for left in area.iterdir():
                    with _alone(left) as its_builder_died:
                        if its_builder_died:
                            shutil.rmtree(left, ignore_errors=True)
                folder = Path(tempfile.mkdtemp(dir=area))
                stack.enter_context(_alone(folder))
                stack.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def install(
        self,
        name: str,
        rootfs: Path,
        env: Mapping[str, str],
        *,
        kind: Kind = "linux",
        origin: Mapping[str, str] | None = None,
        user: str | None = None,
        workdir: str | None = None,
    ) -> Image:
        """Moves in `rootfs`, which lies in a `staging` folder, and points `name` at it.

        The image that had the name stays on disk until `prune`.
        """
        check_name(name)
        return self._install(
            f"names/{name}", name, rootfs, env, kind, origin or {}, user=user, workdir=workdir
        )

    def reuse(self, name: str, key: str) -> Image | None:
        """Points `name` at the newest image whose origin has this `key`, if there is one."""
        check_name(name)
        with self.staging() as folder, self._locked():
            images = filter(None, map(self._sound, self.names()))
            alike = [image for image in images if image.origin.get("key") == key]
            if not alike:
                return None
            newest = max(alike, key=lambda image: image.built)
            self._point(f"names/{name}", newest.digest, folder)
            return self.get(name)

    def remove(self, name: str) -> None:
        """Removes an image's name. The files stay until `prune`."""
        if name not in (names := self.names()):
            raise HostError(f"unknown image {quote(name)}; {nearest(name, names)}")
        (self.root / "names" / name).unlink(missing_ok=True)

    def prune(self) -> tuple[list[str], list[str]]:
        """Deletes the images that have no name. Returns their digests: deleted, and in use."""
        deleted: list[str] = []
        in_use: list[str] = []
        with self.staging() as trash, self._locked():
            wanted = {self._target(f"names/{name}") for name in self.names()}
            wanted |= {link.name.partition("-")[0] for link in self.root.glob("pulled/*")}
            for link in list(self.root.glob("derived/*")):
                if link.name.partition("-")[0] in wanted:
                    wanted.add(link.readlink().name)
                else:
                    link.unlink()
            self._forget_stale()
            for folder in list(self.root.glob("sha256/*")):
                if folder.name not in wanted:
                    (folder / "rootfs").mkdir(exist_ok=True)
                    with _alone(folder / "rootfs") as unused:
                        if unused:
                            folder.rename(trash / folder.name)
                    (deleted if unused else in_use).append(folder.name)
                    self._listed(folder.name).unlink(missing_ok=True)
        return deleted, in_use

    def _install(
        self,
        link: str,
        name: str,
        rootfs: Path,
        env: Mapping[str, str],
        kind: Kind,
        origin: Mapping[str, str],
        expected: str | None = None,
        *,
        user: str | None = None,
        workdir: str | None = None,
        tenant: str = "",
    ) -> Image:
        asked = {key: value for key, value in (("user", user), ("workdir", workdir)) if value}
        salt = ("" if kind == "linux" else kind) + (json.dumps(asked) if asked else "")
        # No two tenants share a copy: its times are not in the digest, and its speed would tell.
        digest = digest_of(rootfs, env, salt + (tenant and f"/{tenant}/"))
        if expected and digest != expected:
            raise HostError(f"image {quote(name)} does not match its digest; push it again")
        entry = Path(tempfile.mkdtemp(dir=rootfs.parent))
        rootfs.rename(entry / "rootfs")
        manifest = {
            "version": MANIFEST_VERSION,
            "env": dict(env),
            "kind": kind,
            "origin": dict(origin),
            "built": time.time(),
            **asked,
        }
        (entry / "manifest.json").write_text(json.dumps(manifest))
        # After a power cut, a name must not point at files that never reached the disk.
        _sync_disk_of(entry)

        final = self.root / "sha256" / digest
        with self._locked():
            final.mkdir(parents=True, exist_ok=True)
            if not (final / "rootfs").is_dir():
                (entry / "rootfs").rename(final / "rootfs")
            # A list of tools can give the very image that it was taken from.
            if link.startswith("names/") or not (final / "manifest.json").exists():
                (entry / "manifest.json").replace(final / "manifest.json")
            self._point(link, digest, entry)
            return self._read(name, digest)

    def _point(self, link: str, digest: str, scratch: Path) -> None:
        (self.root / link).parent.mkdir(exist_ok=True)
        if link.startswith("names/"):
            self._list(digest)
        (scratch / "link").symlink_to(Path("..", "sha256", digest))
        (scratch / "link").replace(self.root / link)
        self._known.pop(link, None)

    def _listed(self, digest: str) -> Path:
        return self.root / "listed" / f"{digest}.json"

    def _list(self, digest: str) -> None:
        (listed := self._listed(digest)).parent.mkdir(exist_ok=True)
        partial = listed.with_name("partial")
        shutil.copy2(self.root / "sha256" / digest / "manifest.json", partial)
        partial.replace(listed)

    def _target(self, link: str) -> str | None:
        try:
            return os.readlink(f"{self.root}/{link}").rpartition("/")[2]
        except FileNotFoundError:
            return None
        except OSError as error:
            raise HostError(f"cannot read {self.root}/{link}: {error.strerror}") from None

    def _follow(self, link: str, name: str) -> Image | None:
        while digest := self._target(link):
            image = self._known.get(link)
            if image and image.digest == digest:
                return image
            if not (image := self._read_through(link, name)):
                continue
            self._known[link] = image
            if link == f"names/{BASE}":
                # Held for good, as a sandbox of any image may have its agent running from it.
                self._bases.add(image)
            elif image._hold:
                self._lent.add(image._hold)
            return image
        self._known.pop(link, None)
        return None

    def _read_through(self, link: str, name: str) -> Image | None:
        """None if the link was replaced meanwhile, as its image may then have been pruned."""
        path = self.root / link
        # The link itself is compared, since a name can leave a digest and come back to it.
        with suppress(FileNotFoundError), ExitStack() as stack:
            pin = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            stack.callback(os.close, pin)
            try:
                image = self._read(name, os.readlink("", dir_fd=pin).rpartition("/")[2])
            except HostError:
                if os.path.samestat(os.fstat(pin), path.lstat()):
                    raise
            else:
                if os.path.samestat(os.fstat(pin), path.lstat()):
                    return image
        return None

    def _read(self, name: str, digest: str) -> Image:
        folder = self.root.resolve() / "sha256" / digest
        mend = "run `sudo goldcage setup`" if name == BASE else "build it again"
        try:
            try:
                hold, path = _Hold(folder / "rootfs"), folder / "manifest.json"
            except PermissionError:
                hold, path = None, self._listed(digest)
            manifest = json.loads(path.read_bytes())
            if manifest["version"] != MANIFEST_VERSION:
                raise HostError(
                    f"image {quote(name)} was built by another version of Goldcage; "
                    f"upgrade Goldcage, or {mend}"
                )
            env, kind = tuple(manifest["env"].items()), manifest.get("kind", "linux")
            origin, built = manifest.get("origin", {}), manifest.get("built", 0)
            built = built or path.stat().st_mtime
            asked = manifest.get("user"), manifest.get("workdir")
            return Image(name, digest, folder / "rootfs", env, kind, origin, built, *asked, hold)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise HostError(f"image {quote(name)} is damaged in {folder}; {mend}") from None

    def _sound(self, name: str) -> Image | None:
        with suppress(HostError):
            return self._follow(f"names/{name}", name)
        return None

    def _forget_stale(self) -> None:
        for link, image in self._known.copy().items():
            if self._target(link) != image.digest:
                self._known.pop(link, None)
        # A finished job can hold its image from a reference cycle, and an idle worker would
        # never collect that.
        current = self._known.copy().keys() - {f"names/{BASE}"}
        if len(self._lent) > len(current) and time.monotonic() >= self._collect_at:
            self._collect_at = time.monotonic() + _COLLECT_EVERY
            gc.collect()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        with (self.root / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._keep_private()
            yield

    def _keep_private(self) -> None:
        (files := self.root / "sha256").mkdir(0o700, exist_ok=True)
        if files.stat().st_mode & 0o077:
            for link in self.root.glob("names/*"):
                with suppress(OSError):  # A damaged image must not keep the others open.
                    self._list(link.readlink().name)
            files.chmod(0o700)


def _sync_disk_of(folder: Path) -> None:
    """Not `os.sync`, which waits for every mount of the host, a hung one included."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(fd)


@contextmanager
def _alone(folder: Path) -> Iterator[bool]:
    """Locks the folder if nobody else has, and says whether it did."""
    with ExitStack() as stack:
        try:
            fd = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except (BlockingIOError, FileNotFoundError):
            locked = False
        yield locked
