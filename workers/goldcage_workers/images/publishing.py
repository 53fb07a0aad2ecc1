"""Makes a root file system one of a tenant's images, for a build or any other attempt."""

import json
import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.images import kept, records
from goldcage_core.ledger.images.builds import NO_STORE
from goldcage_core.ledger.images.kept import Keeper
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_workers.images.files import furnish, size_of
from goldcage_workers.images.pushed import PullingStore, pack
from goldcage_workers.images.store import ImageStore
from goldcage_workers.images.unpack import MAX_ENTRIES

MAX_SETTINGS = 32 << 10
"""Bytes of an image's variables, user and folder together. They are kept in Redis."""


class Unpublishable(GoldcageError):
    """Raised when the image itself is at fault, so that another try would fare no better."""


def pulling(images: ImageStore) -> PullingStore:
    if not isinstance(images, PullingStore):
        raise GoldcageError(NO_STORE)
    return images


def size_within(store: PullingStore, rootfs: Path) -> int:
    """Measures a tree, and refuses one that a worker could not unpack or hold."""
    if sum(len(folders) + len(files) for _, folders, files in os.walk(rootfs)) >= MAX_ENTRIES:
        raise Unpublishable(f"the image has over {MAX_ENTRIES:,} files; make it smaller")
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

    `rootfs` is what `unpack` made in a folder from `images.staging()`, and is moved away. `bases`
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
    with tempfile.TemporaryFile(dir=rootfs.parent) as archive:
        pack(rootfs, archive)
        with store.adopting(keeper.tenant, name, rootfs, size, env, user, workdir) as image:
            record = ImageRecord(
                **kept.described(archive),
                name=name,
                digest=image.digest,
                size=size,
                env=dict(env),
                user=user,
                workdir=workdir,
                bases=sorted(bases),
            )
            return records.publish(keeper, record, archive)
