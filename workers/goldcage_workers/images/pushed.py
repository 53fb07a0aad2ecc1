"""Images in the store: pushing them, and pulling them on demand into a bounded cache."""

import fcntl
import gzip
import hashlib
import logging
import os
import secrets
import shutil
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Annotated, BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError, HostError, Unavailable
from goldcage_core.explain import nearest, quote
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_core.objectstore import Missing, ObjectStore, open_store
from goldcage_core.objectstore.base import CHUNK
from goldcage_core.patience import TICK, Wait, check, patience, pause
from goldcage_workers.images.files import size_of
from goldcage_workers.images.store import BASE, Image, ImageStore, Kind, check_name
from goldcage_workers.images.unpack import KEEP_FREE, unpack

log = logging.getLogger(__name__)

REFRESH = 10.0
"""Seconds between a worker's looks at what has been pushed."""
_NAMES = "images/names/"
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Pushed(BaseModel):
    """The manifest of an image in the store."""

    version: Literal[1, 2]
    """2 if it has `user` or `workdir`, without which a worker would not arrive at its digest."""
    digest: _Digest
    archive: _Digest
    size: int = Field(ge=0)
    """Of its files, unpacked."""
    kind: Kind
    env: dict[str, str]
    user: str | None = None
    workdir: str | None = None


class _Remote(NamedTuple):
    """An image in the store, and its place in this host's cache."""

    name: str
    pushed: Pushed
    key: str
    link: str
    tenant: str = ""
    """Empty for the operator's."""


def pack(rootfs: Path, file: IO[bytes]) -> None:
    """Writes an image's archive."""

    def checked(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        check()
        vars(archive)["members"].clear()  # Or it would remember every entry.
        if entry.isdev() or (entry.isreg() and entry.mode & (stat.S_ISUID | stat.S_ISGID)):
            raise HostError(f"{quote(entry.name)} is setuid or a device; build the image without")
        return entry

    with (
        gzip.GzipFile("", "wb", 1, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w|") as archive,
    ):
        archive.add(rootfs, ".", filter=checked)


def push(objects: ObjectStore, image: Image) -> None:
    """Uploads an image to the store.

    The name is written last, so a worker sees a whole image or none.
    """
    with tempfile.TemporaryFile(dir=image.rootfs.parent) as file:
        pack(image.rootfs, file)
        file.seek(0)
        sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        file.seek(0)
        content = iter(partial(file.read, CHUNK), b"")
        objects.put(_archive(image.name, sha256), content, replace=True)
    env = dict(image.env)
    pushed = Pushed(
        version=2 if image.user or image.workdir else 1,
        digest=image.digest,
        archive=sha256,
        size=size_of(image.rootfs),
        kind=image.kind,
        env=env,
        user=image.user,
        workdir=image.workdir,
    )
    manifest = pushed.model_dump_json(exclude_none=True).encode()
    objects.put(f"{_NAMES}{image.name}/manifest.json", [manifest], replace=True)


def withdraw(objects: ObjectStore, name: str) -> None:
    if name not in (names := [key.split("/")[2] for key, _ in objects.list(_NAMES)]):
        raise HostError(f"no image {quote(name)} was pushed; {nearest(name, names)}")
    objects.remove(f"{_NAMES}{name}/")
    objects.remove(f"images/archives/{name}/")


def images_for(settings: Settings, cache_mb: int) -> ImageStore:
    objects = open_store(settings)
    return PullingStore(settings.home, objects, cache_mb) if objects else ImageStore(settings.home)


class PullingStore(ImageStore):
    """This host's images and the pushed ones, which win where both have a name.

    A pulled image is kept by the link `pulled/DIGEST-SIZE`, whose time is its last use.
    Tenants' images share that cache, under `pulled/DIGEST-WHOSE-SIZE`, and have no name here.
    Raises on construction if the store is away: a worker that could not say which images
    it serves would have their jobs refused.
    """

    def __init__(self, home: Path, objects: ObjectStore, cache_mb: int) -> None:
        super().__init__(home)
        self._objects, self.room = objects, cache_mb << 20
        self._pushed: dict[str, tuple[str, Pushed]] = {}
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
            if self._untidy:
                self._untidy = bool(self.prune()[1])
        pushed = self._pushed
        alike = {name for name, (_, each) in pushed.items() if each.kind == kind}
        return sorted(alike | (set(local) - pushed.keys()))

    def get(self, name: str) -> Image:
        if not (known := self._pushed.get(name)):
            return super().get(name)
        pushed = known[1]
        if (local := self._sound(name)) and local.digest == pushed.digest:
            return local
        link = f"pulled/{pushed.digest}-{pushed.size}"
        return self._cached(_Remote(name, pushed, _archive(name, pushed.archive), link))

    def own(self, tenant: str, record: ImageRecord) -> Image:
        """Returns a tenant's image, as TENANT/NAME. Raises `Missing` if the store lacks it."""
        facts = record.model_dump(include={"digest", "size", "env", "user", "workdir"})
        pushed = Pushed(version=2, archive=record.sha256, kind="linux", **facts)
        name = f"{tenant}/{record.name}"
        link = _own_link(name, record.digest, record.size)
        return self._cached(_Remote(name, pushed, record.key, link, tenant))

    @contextmanager
    def adopting(
        self,
        tenant: str,
        name: str,
        rootfs: Path,
        size: int,
        env: Mapping[str, str],
        user: str | None = None,
        workdir: str | None = None,
    ) -> Iterator[Image]:
        """Moves a tree of a tenant's into the cache, where it stays if the block succeeds."""
        name = f"{tenant}/{name}"
        draft = f"pulled/{secrets.token_hex(8)}-0"
        asked = {"user": user, "workdir": workdir}
        image = self._install(draft, name, rootfs, env, "linux", {}, tenant=tenant, **asked)
        if image._hold:
            self._lent.add(image._hold)
        try:
            yield image
            link = _own_link(name, image.digest, size)
            with self._changing_the_cache(), suppress(FileNotFoundError):
                self._make_room(size, link)
                (self.root / draft).replace(self.root / link)
        finally:
            (self.root / draft).unlink(missing_ok=True)
            self._untidy = True

    def adopted(self, tenant: str, name: str) -> Image | None:
        """Returns what `adopting` was given under this name, if the cache still has it."""
        name = f"{tenant}/{name}"
        for path in self.root.glob(_own_link(name, "*", "*")):
            if image := self._follow(link := f"pulled/{path.name}", name):
                self._note_use(link)
                return image
        return None

    def _cached(self, remote: _Remote) -> Image:
        image = self._follow(remote.link, remote.name) or self._pull_alone(remote)
        self._note_use(remote.link)
        return image

    def _note_use(self, link: str) -> None:
        with suppress(FileNotFoundError):
            now = time.time_ns()  # The file system's own clock is too coarse to order uses.
            os.utime(self.root / link, ns=(now, now), follow_symlinks=False)

    def _refresh(self) -> None:
        self._refresh_at = time.monotonic() + REFRESH
        self._pushed = dict(self._catalogue())

    def _catalogue(self) -> Iterator[tuple[str, tuple[str, Pushed]]]:
        for key, stamp in self._objects.list(_NAMES):
            name = key.split("/")[2]
            known = self._pushed.get(name)
            try:
                check_name(name)
                if not known or known[0] != stamp:
                    known = stamp, Pushed.model_validate_json(b"".join(self._objects.get(key)))
            except (Missing, HostError, ValidationError):
                log.warning("a pushed image is damaged or too new", extra={"image": name})
                continue
            if name != BASE:
                yield name, known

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
            while not _locked(lock):
                info = os.fstat(lock.fileno())
                if info.st_size or info.st_mtime_ns != seen:
                    seen, moved = info.st_mtime_ns, time.monotonic()
                wait.quiet(stalled, since=moved)

    def _pull(self, remote: _Remote, lock: BinaryIO) -> Image:
        name, pushed, key, link, tenant = remote
        if pushed.size > self.room:
            raise HostError(f"image {quote(name)} does not fit; raise [worker] image_cache_mb")
        self._make_room(pushed.size, link)
        with self.staging() as folder, (folder / "archive").open("w+b") as file:
            for data in self._objects.get(key):
                file.write(data)
                os.utime(lock.fileno())
                check()
            lock.write(b"unpacking")
            file.seek(0)
            if hashlib.file_digest(file, "sha256").hexdigest() != pushed.archive:
                mend = "build" if tenant else "push"
                raise HostError(f"image {quote(name)} is damaged in the store; {mend} it again")
            file.seek(0)
            with gzip.GzipFile(fileobj=file, mode="rb") as stream:
                unpack(stream, folder / "rootfs")  # type: ignore[arg-type]
            with self._changing_the_cache():
                self._make_room(pushed.size, link)  # Again, as another may have come meanwhile.
                image = self._install(
                    *(link, name, folder / "rootfs", pushed.env, pushed.kind, {}, pushed.digest),
                    user=pushed.user,
                    workdir=pushed.workdir,
                    tenant=tenant,
                )
        log.info("image pulled", extra={"image": name, "digest": image.digest})
        return image

    @contextmanager
    def _changing_the_cache(self) -> Iterator[None]:
        with (self.root / "pulling").open("ab") as turn:
            while not _locked(turn):
                pause(TICK)
            yield

    def _make_room(self, size: int, new: str) -> None:
        """Drops the longest unused. One that a sandbox is using goes once that has ended."""
        if whose := new.split("-")[1:-1]:  # No new job can name a tenant's earlier versions.
            for earlier in self.root.glob(f"pulled/*-{whose[0]}-*"):
                earlier.unlink(missing_ok=True)
                self._untidy = True
        used = {}
        for link in self.root.glob("pulled/*"):
            with suppress(FileNotFoundError):
                used[link] = link.lstat().st_mtime_ns
        sizes = {link: int(link.name.rpartition("-")[2]) for link in used}
        # The disk may be short first. An image needs as much again for its archive, or a VM's copy.
        spare = shutil.disk_usage(self.root).free - KEEP_FREE - size
        room = min(self.room, sum(sizes.values()) + spare)
        for link in sorted(used, key=used.__getitem__, reverse=True):
            size += sizes[link]
            if size > room:
                link.unlink(missing_ok=True)
        if size > room:
            self._untidy = bool(self.prune()[1])


def _locked(file: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _own_link(name: str, digest: str, size: int | str) -> str:
    return f"pulled/{digest}-{hashlib.sha256(name.encode()).hexdigest()[:32]}-{size}"


def _archive(name: str, sha256: str) -> str:
    return f"images/archives/{name}/{sha256}.tar.gz"
