"""Has the read-only disks that a memory image needs travel with it, each stored once by digest."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from goldcage_workers.images.store import Image
from goldcage_workers.snapshots.store import SnapshotStore

MOST_KNOWN = 256

_KINDS = ("erofs", "squashfs")
"""Of the disks that runtimes keep beside an image's folder."""
_digests: dict[tuple[int, ...], str] = {}
_hashing = threading.Lock()


def keep(store: SnapshotStore, disks: Mapping[str, Path]) -> dict[str, str]:
    """Stores those that the store lacks, and gives the digest of each by its name."""
    digests = {name: _digest(path) for name, path in disks.items()}
    for name, digest in digests.items():
        store.keep_disk(digest, disks[name])
    return digests


@contextmanager
def opened(
    store: SnapshotStore, digests: Mapping[str, str], images: Sequence[Image] = ()
) -> Iterator[dict[str, Path]]:
    """Gives the disks' files on this host. Raises as `SnapshotStore.open` does.

    One that the host itself has made of one of `images` is not fetched. Its pages are then also
    shared with the sandboxes that run on it.
    """
    with ExitStack() as stack:
        paths = {}
        for name, digest in digests.items():
            if not (path := _made_here(digest, images)):
                path = stack.enter_context(store.open_disk(digest))
                _know(_identity(path), digest)
            paths[name] = path
        yield paths


def _made_here(digest: str, images: Sequence[Image]) -> Path | None:
    for kind in _KINDS:
        for image in images:
            for path in sorted(image.folder.glob(f"rootfs-*.{kind}")):
                with suppress(OSError):
                    if _digest(path) == digest:
                        return path
    return None


def _digest(path: Path) -> str:
    identity = _identity(path)
    if digest := _digests.get(identity):
        return digest
    with _hashing:  # A drain asks for the same disk from several threads at once.
        if not (digest := _digests.get(identity)):
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            _know(identity, digest)
    return digest


def _identity(path: Path) -> tuple[int, ...]:
    info = path.stat()
    return info.st_dev, info.st_ino, info.st_size, info.st_mtime_ns


def _know(identity: tuple[int, ...], digest: str) -> None:
    if len(_digests) >= MOST_KNOWN:
        _digests.clear()
    _digests[identity] = digest
