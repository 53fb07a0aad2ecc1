"""An image's EROFS files and its tree. Each is made from another on first use, in its folder.

    rootfs-v2.erofs            the base image, as the root of its own sandboxes
    rootfs-agent-v2.erofs      the base image's `Interpreter`
    packed-v1-plain.erofs      any other image, as it came from the store
    packed-v1-AGENT.erofs      the same at /mnt of the interpreter with that hash

The first two are the disks that a memory image names. The third grows into the fourth.
"""

import errno
import functools
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

from goldcage_core.errors import GoldcageError, HostError, Unavailable
from goldcage_core.explain import quote
from goldcage_core.objectstore.folder import sync
from goldcage_core.patience import pause
from goldcage_workers.images.erofs import writer
from goldcage_workers.images.erofs.trees import Folder, Packed, copy_range
from goldcage_workers.images.files import MOUNTED_EMPTY, discard, size_of, sync_disk_of, try_lock
from goldcage_workers.images.image import AS_FETCHED, Image
from goldcage_workers.images.interpreter import Interpreter
from goldcage_workers.images.unpack import KEEP_FREE

MOUNT = "/mnt"
ROOM_LEFT = 512 << 20
"""Bytes of the disk that packing leaves for sandboxes."""
PATIENCE = 5.0
"""Seconds to wait for another's packing, if the image's folder can serve meanwhile."""

_ALL = "packed-v1-*.erofs"
_AGENT_BYTES = 32 << 20
_LOOK_SECONDS = 0.01
_fills: dict[str, bool] = {}
"""What `fills_own_folders` has read from files, by digest."""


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

    return _made(base, "rootfs-agent-v2.erofs", fill)


def root(image: Image, agent: Path, *, patient: bool = False) -> Path:
    """Gives a root that is the `agent` disk's tree, with the image at `MOUNT`."""

    def enclose(fd: int) -> None:
        with agent.open("rb") as outer:
            writer.enclose(fd, Packed(outer.fileno()), MOUNT[1:].encode())

    def fill(fd: int) -> None:
        if others := sorted(image.folder.glob(_ALL), key=os.path.getmtime):
            with others.pop().open("rb") as newest:
                for older in others:  # A sandbox has a link of its own to the one that it runs on.
                    older.unlink()
                size = Packed(newest.fileno()).size
                _need(image, size + _AGENT_BYTES)
                copy_range(newest.fileno(), 0, fd, 0, size)
        else:
            _need(image, _size_of(image.rootfs) + _AGENT_BYTES)
            writer.write(Folder(image.rootfs), fd)
        enclose(fd)

    info = agent.stat()
    path = image.folder / _ALL.replace("*", _hash(agent, info.st_ino, info.st_mtime_ns))
    if not path.exists():
        with _turn(image, "packing", patient=patient):
            if (fetched := image.folder / AS_FETCHED).exists():
                with fetched.open("r+b") as file:
                    enclose(file.fileno())
                    os.fsync(file.fileno())
                fetched.rename(path)
            _make(path, fill)
    return path


def tree(image: Image) -> Path:
    """Gives the image's files as a folder. Raises `HostError`, or `Unavailable` for a full disk."""
    if not image.rootfs.exists():
        with _turn(image, "unpacking", patient=True), opened(image) as files:
            if files:
                _unpack(image, files)
    return image.rootfs


@contextmanager
def opened(image: Image) -> Iterator[Packed | None]:
    """Reads an image's file, or gives None if it has a tree. Raises as `tree` does."""
    try:
        with _any_file(image) or nullcontext() as file:
            yield Packed(file.fileno()) if file else None
    except GoldcageError:
        raise
    except OSError as error:
        if error.errno == errno.ENOSPC:
            raise _no_room(image) from None
        raise HostError(
            f"cannot read image {quote(image.name)} ({error.strerror}); remove {image.folder} "
            "and its link in images/pulled, so that it is pulled again"
        ) from None


def fills_own_folders(image: Image) -> bool:
    """Says whether the image has files where a sandbox with no layer mounts empty folders."""
    if (known := _fills.get(image.digest)) is not None:
        return known
    with opened(image) as files:
        if files:
            return _fills.setdefault(image.digest, any(map(files.has_files_in, MOUNTED_EMPTY)))
    for name in MOUNTED_EMPTY:
        with suppress(OSError), os.scandir(image.rootfs / name) as entries:
            if any(entries):
                return True
    return False


def has_long_names(path: Path) -> bool:
    """As in `Header`."""
    with path.open("rb", buffering=0) as file:
        return Packed(file.fileno()).header.long_names


def _unpack(image: Image, files: Packed) -> None:
    discard(partial := image.folder / "unpacking.part")
    if files.size > shutil.disk_usage(image.folder).free - KEEP_FREE:
        raise _no_room(image)
    try:
        files.unpack(partial)
        sync_disk_of(partial)
        if not image.rootfs.exists():  # Or the same image was built here meanwhile.
            partial.rename(image.rootfs)
    finally:
        discard(partial)
    sync(image.folder)
    with _turn(image, "packing", patient=True):  # The tree gives the same file, if it is wanted.
        (image.folder / AS_FETCHED).unlink(missing_ok=True)


def _any_file(image: Image) -> BinaryIO | None:
    for _ in range(3):  # One may be renamed, or removed for another or for a tree.
        if image.rootfs.exists():
            return None
        for path in image.folder.glob(_ALL):
            with suppress(FileNotFoundError):
                return path.open("rb", buffering=0)
    raise FileNotFoundError(errno.ENOENT, "its file is gone")


def _no_room(image: Image) -> Unavailable:
    return Unavailable(f"the host has no room for the files of image {quote(image.name)}")


def _made(image: Image, name: str, fill: Callable[[int], None]) -> Path:
    if not (path := image.folder / name).exists():
        with _turn(image, "packing", patient=True):
            _make(path, fill)
    return path


def _make(path: Path, fill: Callable[[int], None]) -> None:
    if path.exists():
        return
    (partial := path.with_name("packing.part")).unlink(missing_ok=True)
    fd = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        fill(fd)
        os.fsync(fd)
        partial.rename(path)
    finally:
        os.close(fd)
        partial.unlink(missing_ok=True)


@contextmanager
def _turn(image: Image, work: str, *, patient: bool) -> Iterator[None]:
    deadline = time.monotonic() + PATIENCE
    with (image.folder / f"{work}.lock").open("ab") as lock:
        while not try_lock(lock):
            if not patient and time.monotonic() > deadline:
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
