"""Pulls images from the store when a job first needs them, into a bounded cache."""

import errno
import gzip
import hashlib
import logging
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError, HostError, Unavailable
from goldcage_core.explain import quote
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_core.objectstore import ObjectStore, open_store
from goldcage_core.patience import Wait, check, patience
from goldcage_workers.images import stored
from goldcage_workers.images.cache import Cache, link_for
from goldcage_workers.images.erofs.trees import Packed
from goldcage_workers.images.files import try_lock
from goldcage_workers.images.image import Image, Kind, Manifest
from goldcage_workers.images.pushed import Catalogue, Pushed, catalogue
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.unpack import unpack

log = logging.getLogger(__name__)

REFRESH = 10.0
"""Seconds between a worker's looks at what has been pushed."""


class _Remote(NamedTuple):
    """An image in the store, and its place in this host's cache."""

    name: str
    pushed: Pushed
    key: str
    link: str
    tenant: str = ""
    """Empty for the operator's."""


def images_for(settings: Settings, cache_mb: int) -> ImageStore:
    objects = open_store(settings)
    return PullingStore(settings.home, objects, cache_mb) if objects else ImageStore(settings.home)


class PullingStore(ImageStore):
    """This host's images and the pushed ones, which win where both have a name.

    Tenants' images share the cache of pushed ones, and have no name here. Raises on construction
    if the store is away: a worker that could not say which images it serves would have their jobs
    refused.
    """

    def __init__(self, home: Path, objects: ObjectStore, cache_mb: int) -> None:
        super().__init__(home)
        self._objects, self.room = objects, cache_mb << 20
        self._cache = Cache(self.root, self.room)
        self._pushed: Catalogue = {}
        self._checked: set[str] = set()
        """The digests that pushed images have been found to have."""
        self._untidy = False
        self._refresh()

    def names(self, kind: Kind | None = None) -> list[str]:
        """Lists the images' names.

        Asked for a kind, as by a worker that chooses its queues, it counts the pushed ones.
        """
        local = super().names(kind)
        if kind is None:
            return local
        if time.monotonic() >= self._refresh_at:
            with suppress(GoldcageError), patience(0):  # What was known stays good.
                self._refresh()
            if self._cache.trim() or self._untidy:
                self._tidy()
        pushed = self._pushed
        alike = {name for name, (_, each) in pushed.items() if each.kind == kind}
        return sorted(alike | (set(local) - pushed.keys()))

    def get(self, name: str) -> Image:
        if not (known := self._pushed.get(name)):
            return super().get(name)
        pushed = known[1]
        if (local := self._sound(name)) and local.digest == pushed.digest:
            return local
        link = link_for(pushed.digest, pushed.size)
        image = self._cached(_Remote(name, pushed, pushed.key(name), link))
        self._checked.add(image.digest)
        return image

    def own(self, tenant: str, record: ImageRecord) -> Image:
        """Returns a tenant's image, as TENANT/NAME. Raises `Missing` if the store lacks it."""
        facts = record.model_dump(include={"digest", "size", "env", "user", "workdir"})
        pushed = Pushed(version=2, archive=record.sha256, kind="linux", **facts)
        name = f"{tenant}/{record.name}"
        link = link_for(record.digest, record.size, name)
        return self._cached(_Remote(name, pushed, record.key, link, tenant))

    @contextmanager
    def adopting(
        self, tenant: str, name: str, files: Path, digest: str, size: int, manifest: Manifest
    ) -> Iterator[Image]:
        """Moves a tenant's tree or packed file into the cache, to stay if the block succeeds."""
        name = f"{tenant}/{name}"
        draft = link_for(secrets.token_hex(8), 0)
        image = self._install(draft, name, files, digest, manifest)
        if image._hold:
            self._lent.add(image._hold)
        try:
            yield image
            link = link_for(digest, size, name)
            with self._cache.changing():
                (self.root / draft).unlink(missing_ok=True)
                self._make_room(size, link)
                self._relink(link, name, digest)
        finally:
            (self.root / draft).unlink(missing_ok=True)
            self._untidy = True

    def adopted(self, tenant: str, name: str) -> Image | None:
        """Returns what `adopting` was given under this name, if the cache still has it."""
        name = f"{tenant}/{name}"
        for path in self.root.glob(link_for("*", "*", name)):
            if image := self._follow(link := f"pulled/{path.name}", name):
                self._cache.note_use(link)
                return image
        return None

    def _cached(self, remote: _Remote) -> Image:
        image = self._follow(remote.link, remote.name) or self._pull_alone(remote)
        self._cache.note_use(remote.link)
        return image

    def _refresh(self) -> None:
        self._refresh_at = time.monotonic() + REFRESH
        self._pushed = dict(catalogue(self._objects, self._pushed))

    def _make_room(self, size: int, link: str) -> None:
        if self._cache.make_room(size, link):
            self._tidy()

    def _tidy(self) -> None:
        """An image that a sandbox is using goes once that has ended."""
        self._untidy = bool(self.prune()[1])

    def _pull_alone(self, remote: _Remote) -> Image:
        """Pulls the image, or waits for whoever on this host is pulling it.

        The lock's file is touched as the download moves, and is not empty once that is over.
        A tenant's pulls take turns, so that it cannot fill the disk with unfinished ones.
        """
        link, name = remote.link, remote.name
        turn = f"@{remote.tenant}" if remote.tenant else name
        (self.root / "pulls").mkdir(parents=True, exist_ok=True)
        with (self.root / "pulls" / turn).open("ab", buffering=0) as lock:
            self._take_turn(lock, name)
            try:
                lock.truncate(0)
                return self._follow(link, name) or self._pull(remote, lock)
            finally:
                lock.truncate(0)

    def _take_turn(self, lock: BinaryIO, name: str) -> None:
        stalled = Unavailable(f"the pull of image {quote(name)} has stalled; try again later")
        seen, moved = 0, time.monotonic()
        with Wait(self._objects.source) as wait:
            while not try_lock(lock):
                info = os.fstat(lock.fileno())
                if info.st_size or info.st_mtime_ns != seen:
                    seen, moved = info.st_mtime_ns, time.monotonic()
                wait.quiet(stalled, since=moved)

    def _pull(self, remote: _Remote, lock: BinaryIO) -> Image:
        name, pushed, _, link, tenant = remote
        if pushed.size > self.room:
            raise HostError(f"image {quote(name)} does not fit; raise [worker] image_cache_mb")
        self._make_room(pushed.size, link)
        # A sandbox may have kept it on the disk. But a pushed manifest could name a tenant's image.
        is_known = tenant or pushed.digest in self._checked
        if is_known and (image := self._relink(link, name, pushed.digest)):
            return image
        mend = f"{'build' if tenant else 'push'} it again"
        with self.staging() as folder:
            try:
                bring = self._unpack if pushed.version == 1 else self._fetch
                digest = bring(remote, folder / "new", lock)
            except stored.Damaged:
                raise HostError(f"image {quote(name)} is damaged in the store; {mend}") from None
            if digest != pushed.digest:
                raise HostError(f"image {quote(name)} does not match its digest; {mend}")
            with self._cache.changing():
                self._make_room(pushed.size, link)  # Again, as another may have come meanwhile.
                image = self._install(link, name, folder / "new", pushed.digest, pushed.manifest)
        log.info("image pulled", extra={"image": name, "digest": image.digest})
        return image

    def _fetch(self, remote: _Remote, packed: Path, lock: BinaryIO) -> str:
        """Gives the digest of what came.

        The ledger has a tenant's digest with the hash of its file. The store alone is not believed,
        or whoever writes there could put other files under the digest of a tenant's image.
        """
        pushed, moved = remote.pushed, partial(os.utime, lock.fileno())
        stored.fetch(self._objects, remote.key, pushed.archive, packed, moved)
        lock.write(b"installing")
        if remote.tenant:
            return pushed.digest
        with packed.open("rb", buffering=0) as file:
            try:
                return pushed.manifest.digest(Packed(file.fileno()))
            except OSError as error:
                if error.errno == errno.EIO:
                    raise stored.Damaged from None
                raise

    def _unpack(self, remote: _Remote, rootfs: Path, lock: BinaryIO) -> str:
        """As `_fetch`, for an image of version 1."""
        with rootfs.with_name("stored").open("w+b") as file:
            for data in self._objects.get(remote.key):
                file.write(data)
                os.utime(lock.fileno())
                check()
            lock.write(b"unpacking")
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != remote.pushed.archive:
                raise stored.Damaged
            file.seek(0)
            with gzip.GzipFile(fileobj=file, mode="rb") as stream:
                unpack(stream, rootfs)  # type: ignore[arg-type]
        return remote.pushed.manifest.digest(rootfs)
