"""The bound on what images from the store take of a host's disk.

Each is kept by a link, `pulled/DIGEST-SIZE` or a tenant's `pulled/DIGEST-WHOSE-SIZE`, whose time is
its last use. SIZE is what its files take unpacked.
"""

import hashlib
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldcage_core.patience import TICK, pause
from goldcage_workers.images.files import try_lock
from goldcage_workers.images.unpack import KEEP_FREE


def link_for(digest: str, size: int | str, own_name: str = "") -> str:
    whose = own_name and f"-{hashlib.sha256(own_name.encode()).hexdigest()[:32]}"
    return f"pulled/{digest}{whose}-{size}"


class Cache:
    """Drops links. A method that says it did leaves the files for the image store to prune."""

    def __init__(self, root: Path, room: int) -> None:
        self._root, self._room = root, room

    def note_use(self, link: str) -> None:
        with suppress(FileNotFoundError):
            now = time.time_ns()  # The file system's own clock is too coarse to order uses.
            os.utime(self._root / link, ns=(now, now), follow_symlinks=False)

    @contextmanager
    def changing(self) -> Iterator[None]:
        with (self._root / "pulling").open("ab") as turn:
            while not try_lock(turn):
                pause(TICK)
            yield

    def make_room(self, size: int, new: str) -> bool:
        """Drops the longest unused, for the link `new`. Says whether it dropped any."""
        earlier = []
        if whose := new.split("-")[1:-1]:  # No new job can name a tenant's earlier versions.
            earlier = list(self._root.glob(f"pulled/*-{whose[0]}-*"))
        for link in earlier:
            link.unlink(missing_ok=True)
        sizes = self._sizes()
        # The disk may be short first. An image may need as much again, unpacked or as a VM's disk.
        spare = shutil.disk_usage(self._root).free - KEEP_FREE - size
        return _drop(sizes, min(self._room, sum(sizes.values()) + spare) - size) or bool(earlier)

    def trim(self) -> bool:
        """Makes up for what has been made of images since they came. The last used one stays."""
        sizes = self._sizes()
        return _drop(sizes, max(self._room, next(iter(sizes.values()), 0)))

    def _sizes(self) -> dict[Path, int]:
        """Gives what each link keeps on the disk, from the last used one on."""
        derived, found = defaultdict[str, int](int), []
        for link in self._root.glob("derived/*"):  # Their trees are hard links.
            derived[link.name.partition("-")[0]] += _files_in(link)
        for link in self._root.glob("pulled/*"):
            digest, *_, unpacked = link.name.split("-")
            tree = int(unpacked) if (link / "rootfs").exists() else 0
            with suppress(FileNotFoundError):
                found.append((link.lstat().st_mtime_ns, link, tree + derived[digest]))
        return {link: size + _files_in(link) for _, link, size in sorted(found, reverse=True)}


def _drop(sizes: dict[Path, int], room: int) -> bool:
    dropped = False
    for link, size in sizes.items():
        if (room := room - size) < 0:
            link.unlink(missing_ok=True)
            dropped = True
    return dropped


def _files_in(folder: Path) -> int:
    size = 0
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                size += entry.stat().st_size if entry.is_file() else 0
    return size
