"""The root file systems that sandboxes start from.

Under `$GOLDCAGE_HOME/images`:

    sha256/DIGEST/                an image's folder (`image`)
    names/NAME                    a link to one of the above
    derived/DIGEST-KEY            likewise, for an image made from image DIGEST
    pulled/DIGEST-SIZE            likewise, for an image from the store
    listed/DIGEST.json            a copy of a named image's manifest, for users other than root
    staging/                      images being built
    logs/NAME.log                 the output of a build that failed

Images keep their own owners and modes, so only root may enter `sha256` and `staging`. Otherwise
a user of the host could read a tenant's files, or leave one in the /tmp that every sandbox sees.
"""

import fcntl
import gc
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from goldcage_core.errors import HostError
from goldcage_core.explain import nearest, quote
from goldcage_core.objectstore.folder import sync
from goldcage_workers.images.files import sync_disk_of
from goldcage_workers.images.image import (
    AS_FETCHED,
    AS_FILE,
    AS_TREE,
    BASE,
    HELD,
    NAME,
    Hold,
    Image,
    Kind,
    Manifest,
    check_name,
    read,
)

__all__ = ["BASE", "Image", "ImageStore", "Kind", "check_name"]

_COLLECT_EVERY = 5.0


class ImageStore:
    """This host's images. A reader sees a whole image or none, and never waits for a build."""

    def __init__(self, home: Path) -> None:
        self.root = home.absolute() / "images"
        self._known: dict[str, Image] = {}
        self._lent: weakref.WeakSet[Hold] = weakref.WeakSet()
        self._bases: set[Image] = set()
        self._collect_at = 0.0
        self._deriving = threading.Lock()

    def names(self, kind: Kind | None = None) -> list[str]:
        """Lists the images' names, or those of one kind.

        It also lets go of the images that were removed or replaced since they were asked for.
        """
        self._forget_stale()
        try:
            names = sorted(filter(NAME.fullmatch, os.listdir(self.root / "names")))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise HostError(f"cannot read {self.root}: {error.strerror}") from None
        if kind is None:
            return names
        return [each.name for each in filter(None, map(self._sound, names)) if each.kind == kind]

    def get(self, name: str) -> Image:
        """Returns the image of this name. That costs one system call, once the image is known."""
        if NAME.fullmatch(name) and (image := self._follow(f"names/{name}", name)):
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
                manifest = Manifest(dict(parent.env), parent.kind, {}, parent.user, parent.workdir)
                return self._install(link, parent.name, rootfs, manifest.digest(rootfs), manifest)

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
        manifest = Manifest(env, kind, origin, user, workdir)
        return self._install(f"names/{name}", name, rootfs, manifest.digest(rootfs), manifest)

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
                    with ExitStack() as locks:
                        held = filter(Path.exists, (folder / HELD, folder / "rootfs"))
                        if unused := all(locks.enter_context(_alone(each)) for each in held):
                            folder.rename(trash / folder.name)
                    (deleted if unused else in_use).append(folder.name)
                    self._listed(folder.name).unlink(missing_ok=True)
        return deleted, in_use

    def _install(self, link: str, name: str, files: Path, digest: str, manifest: Manifest) -> Image:
        """Moves in a tree or a packed file, which lies in a `staging` folder."""
        entry, is_tree = Path(tempfile.mkdtemp(dir=files.parent)), files.is_dir()
        (entry / "manifest.json").write_text(manifest.text(AS_TREE if is_tree else AS_FILE))
        # After a power cut, a name must not point at files that never reached the disk.
        if is_tree:
            files.rename(entry / "rootfs")
            sync_disk_of(entry)
        else:
            files.rename(entry / AS_FETCHED).chmod(0o600)
            (entry / HELD).touch()
            for path in (*entry.iterdir(), entry):
                sync(path)

        final = self.root / "sha256" / digest
        with self._locked():
            if not is_tree and not self._has(digest):
                with suppress(FileNotFoundError):
                    final.rename(files.parent / "damaged")
                entry.rename(final)
            elif is_tree:
                final.mkdir(exist_ok=True)
                if not (final / "rootfs").is_dir():
                    (entry / "rootfs").rename(final / "rootfs")
                # A list of tools can give the very image that it was taken from.
                if link.startswith("names/") or not (final / "manifest.json").exists():
                    (entry / "manifest.json").replace(final / "manifest.json")
            self._point(link, digest, files.parent)
            return self._read(name, digest)

    def _relink(self, link: str, name: str, digest: str) -> Image | None:
        """Points `link` at the image with this digest, if its files are here."""
        with self.staging() as folder, self._locked():
            if not self._has(digest):
                return None
            self._point(link, digest, folder)
            return self._read(name, digest)

    def _has(self, digest: str) -> bool:
        folder = self.root / "sha256" / digest
        is_packed = (folder / HELD).exists() and any(folder.glob("packed-*.erofs"))
        return (folder / "manifest.json").exists() and (is_packed or (folder / "rootfs").is_dir())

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
        return read(name, self.root.resolve() / "sha256" / digest, self._listed(digest))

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
