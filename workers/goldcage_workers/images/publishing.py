"""Makes a root file system one of a tenant's images, for a build or any other attempt."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from goldcage_core.contract.ids import new_id
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.images import records
from goldcage_core.ledger.images.builds import NO_STORE
from goldcage_core.ledger.images.kept import Keeper
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_workers.images import stored
from goldcage_workers.images.files import furnish, size_of
from goldcage_workers.images.image import Manifest
from goldcage_workers.images.pulling import PullingStore
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.unpack import KEEP_FREE, MAX_ENTRIES

MAX_SETTINGS = 32 << 10
"""Bytes of an image's variables, user and folder together. They are kept in Redis."""
MAX_PATH = 3500
"""Bytes of a path in an image. With any worker's folder before it, it must be within PATH_MAX."""


class Unpublishable(GoldcageError):
    """Raised when the image itself is at fault, so that another try would fare no better."""


def pulling(images: ImageStore) -> PullingStore:
    if not isinstance(images, PullingStore):
        raise GoldcageError(NO_STORE)
    return images


def size_within(store: PullingStore, rootfs: Path) -> int:
    """Measures a tree, and refuses one that a worker could not unpack or hold."""
    count, top = 0, len(os.fsencode(rootfs))
    for folder, folders, files in os.walk(rootfs):
        if (count := count + len(folders) + len(files)) >= MAX_ENTRIES:
            raise Unpublishable(f"the image has over {MAX_ENTRIES:,} files; make it smaller")
        if any(len(os.fsencode(f"{folder}/{name}")) - top > MAX_PATH for name in folders + files):
            raise Unpublishable(f"the image has a path of over {MAX_PATH:,} bytes; shorten it")
    if (size := size_of(rootfs)) > store.room:
        raise Unpublishable(
            f"the image is over the {store.room >> 20:,} MiB that a worker has for images; "
            "make it smaller, or ask the operator to raise [worker] image_cache_mb"
        )
    return size


def publish(
    keeper: Keeper,
    images: ImageStore,
    name: str,
    rootfs: Path,
    *,
    env: Mapping[str, str],
    user: str | None,
    workdir: str | None,
    bases: Collection[str],
) -> ImageRecord:
    """Gives `rootfs` this name among the tenant's images, or else changes nothing.

    `rootfs` is what `unpack` made in a folder from `images.staging()`, and is removed. `bases`
    are the operator's images that it was made from. Raises `Unpublishable`, `Overloaded` if the
    tenant has no room, or `Superseded`. The checks of a surrounding `patience` can stop it.
    """
    store = pulling(images)
    try:
        settings = json.dumps([dict(env), user, workdir], ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Unpublishable("the image's ENV, USER or WORKDIR is not valid UTF-8") from None
    if len(settings) > MAX_SETTINGS:
        raise Unpublishable(f"the image's ENV is over {MAX_SETTINGS >> 10} KiB; use a file instead")
    furnish(rootfs)
    size = size_within(store, rootfs)
    manifest = Manifest(env, user=user, workdir=workdir)
    digest, packed = manifest.digest(rootfs, keeper.tenant), rootfs.with_name("packed")
    with tempfile.TemporaryFile(dir=rootfs.parent) as file:
        with packed.open("x+b") as erofs:
            _need(rootfs, size)
            stored.pack(rootfs, erofs)
            shutil.rmtree(rootfs)  # The stored file takes its room.
            sha256 = stored.write(erofs, file)
        record = ImageRecord(
            id=new_id(),
            sha256=sha256,
            stored=file.seek(0, os.SEEK_END),
            name=name,
            digest=digest,
            size=size,
            env=dict(env),
            user=user,
            workdir=workdir,
            bases=sorted(bases),
        )
        with store.adopting(keeper.tenant, name, packed, digest, size, manifest):
            return records.publish(keeper, record, file)


def _need(folder: Path, size: int) -> None:
    if size > shutil.disk_usage(folder).free - KEEP_FREE:
        raise Unpublishable(
            "the image does not fit on the worker's disk; make it smaller, "
            "or ask the operator to free some"
        )
