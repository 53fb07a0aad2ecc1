"""Images as EROFS files, which are made on first use and lie beside the image's manifest.

    rootfs-v2.erofs            the base image, as the root of its own sandboxes
    rootfs-agent-v1.erofs      the base image's `Interpreter`
    packed-v1-AGENT.erofs      any other image, at /mnt of the interpreter with that hash

The first two are the disks that a memory image names.
"""

import fcntl
import functools
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from goldcage_core.patience import pause
from goldcage_workers.images.erofs import writer
from goldcage_workers.images.erofs.layout import BLOCK
from goldcage_workers.images.erofs.trees import Folder, Packed, copy_range
from goldcage_workers.images.files import size_of
from goldcage_workers.images.interpreter import Interpreter
from goldcage_workers.images.store import Image

MOUNT = "/mnt"
ROOM_LEFT = 512 << 20
"""Bytes of the disk that packing leaves for sandboxes."""
PATIENCE = 5.0
"""Seconds to wait for another's packing, if the image's folder can serve meanwhile."""

_ALL = "packed-v1-*.erofs"
_AGENT_BYTES = 32 << 20
_LOOK_SECONDS = 0.01


class NotPacked(Exception):
    """The file cannot be had just now, for the reason given."""


def base_disk(base: Image) -> Path:
    def fill(fd: int) -> None:
        _need(base, _size_of(base.rootfs))
        writer.write(Folder(base.rootfs), fd)

    return _made(base, "rootfs-v2.erofs", fill)


def agent_disk(base: Image) -> Path:
    def fill(fd: int) -> None:
        _need(base, _AGENT_BYTES)
        writer.write(Interpreter(base.rootfs), fd)

    return _made(base, "rootfs-agent-v1.erofs", fill)


def root(image: Image, agent: Path) -> Path:
    """Gives a root that is the `agent` disk's tree, with the image at `MOUNT`."""

    def fill(fd: int) -> None:
        if others := sorted(image.folder.glob(_ALL), key=os.path.getmtime):
            with others.pop().open("rb") as newest:
                for older in others:  # A sandbox has a link of its own to the one that it runs on.
                    older.unlink()
                _need(image, size := Packed(newest.fileno()).header.blocks * BLOCK)
                copy_range(newest.fileno(), 0, fd, 0, size)
        else:
            _need(image, _size_of(image.rootfs) + _AGENT_BYTES)
            writer.write(Folder(image.rootfs), fd)
        with agent.open("rb") as outer:
            writer.enclose(fd, Packed(outer.fileno()), MOUNT[1:].encode())

    info = agent.stat()
    return _made(image, _ALL.replace("*", _hash(agent, info.st_ino, info.st_mtime_ns)), fill)


def has_long_names(path: Path) -> bool:
    """As in `Header`."""
    with path.open("rb", buffering=0) as file:
        return Packed(file.fileno()).header.long_names


def _made(image: Image, name: str, fill: Callable[[int], None]) -> Path:
    if (path := image.folder / name).exists():
        return path
    with _turn(image):
        if not path.exists():
            partial = image.folder / "packing.part"
            partial.unlink(missing_ok=True)
            fd = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            try:
                fill(fd)
                os.fsync(fd)
                partial.rename(path)
            finally:
                os.close(fd)
                partial.unlink(missing_ok=True)
    return path


@contextmanager
def _turn(image: Image) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE
    with (image.folder / "packing.lock").open("ab") as lock:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise NotPacked("it is still being packed")
            pause(_LOOK_SECONDS)
        yield


def _need(image: Image, size: int) -> None:
    # A try that cannot fit would fill the disk under other sandboxes, at every start.
    if shutil.disk_usage(image.folder).free - size < ROOM_LEFT:
        raise NotPacked("the disk has no room for it")


_size_of = functools.lru_cache(256)(size_of)


@functools.lru_cache(64)
def _hash(path: Path, *_identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
