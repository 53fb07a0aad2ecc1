"""A VM's disks. The host makes and copies them, and never mounts or parses one."""

import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from goldcage_core.errors import Unavailable
from goldcage_core.explain import quote
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.images import packed
from goldcage_workers.images.erofs import tar
from goldcage_workers.images.files import DEFAULT_PATH, size_of
from goldcage_workers.images.store import Image
from goldcage_workers.images.unpack import KEEP_FREE
from goldcage_workers.runtimes.firecracker.locks import locked

TOOLS = {"mksquashfs": "squashfs-tools", "mke2fs": "e2fsprogs", "unshare": "util-linux"}
"""The programs that the runtime needs, and their packages."""
PATH = DEFAULT_PATH
MAX_STREAMED = 5000
"""Entries of one folder. From a tar stream, mksquashfs takes time by the square of their number."""
BLOCK = 64 << 10
_ZEROS = bytes(BLOCK)


def root_disk(image: Image) -> Path:
    """Returns the image as a read-only disk.

    It is made on first use, and goes when the image does.
    """
    path = image.rootfs.with_name("rootfs-v1.squashfs")
    if path.exists():
        return path
    with locked(path.with_name("squashfs.lock")):
        if not path.exists():
            partial = path.with_name("squashfs.part")
            partial.unlink(missing_ok=True)
            try:
                _squash(image, partial)
                partial.chmod(0o444)
                with partial.open("rb") as file:
                    os.fsync(file.fileno())
                partial.rename(path)
            finally:
                partial.unlink(missing_ok=True)  # It may be what filled the disk.
    return path


def _squash(image: Image, path: Path) -> None:
    options = ("-comp", "lz4", "-no-xattrs", "-quiet")
    with packed.opened(image) as files:
        if files and tar.widest(files) <= MAX_STREAMED:
            _need(image, files.size)
            mode = f"{files.root().mode & 0o7777:o}"
            root = ("-root-mode", mode, "-root-uid", "0", "-root-gid", "0")
            return _run("mksquashfs", "-", path, "-tar", *root, *options, given=tar.stream(files))
    _need(image, size_of(tree := packed.tree(image)))
    return _run("mksquashfs", tree, path, *options)


def _need(image: Image, size: int) -> None:
    # A try that cannot fit would fill the disk under other sandboxes, at every start.
    if size > shutil.disk_usage(image.folder).free - KEEP_FREE:
        raise Unavailable(f"the host has no room for a disk of image {quote(image.name)}")


def make_scratch(path: Path, megabytes: int) -> None:
    """Makes an empty, sparse file system. It has no journal, as it never outlives its VM."""
    with path.open("xb") as file:
        file.truncate(megabytes << 20)
    features = "^has_journal,^resize_inode,sparse_super2"
    extended = "lazy_itable_init=1,num_backup_sb=0"
    sizes = ("-b", "4096", "-i", "8192", "-I", "256", "-m", "0")
    _run("mke2fs", "-q", "-F", "-t", "ext4", *sizes, "-O", features, "-E", extended, path)


def filled_blocks(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yields each block of the file that is not all zeros, with its offset. Holes are not read."""
    # A VMM may have chosen what is at this path.
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        offset = 0
        while True:
            try:
                offset = os.lseek(fd, offset, os.SEEK_DATA) // BLOCK * BLOCK
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            block = os.pread(fd, BLOCK, offset)
            if block != _ZEROS[: len(block)]:
                yield offset, block
            offset += BLOCK
    finally:
        os.close(fd)


def copy_sparsely(source: Path, target: Path, size: int = 0, *, flush: bool = False) -> None:
    """Copies `size` bytes, or as many as there are now, though a VMM may go on writing."""
    size = size or source.lstat().st_size
    with target.open("xb", buffering=0) as file:
        file.truncate(size)
        for offset, block in filled_blocks(source):
            if not (block := block[: max(size - offset, 0)]):
                break
            if os.pwrite(file.fileno(), block, offset) < len(block):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if flush:
            os.fsync(file.fileno())


def _run(*argv: str | Path, given: Iterable[bytes] = ()) -> None:
    with tempfile.TemporaryFile() as errors:
        tool = subprocess.Popen(
            argv,
            env={"PATH": PATH},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=errors,
        )
        with suppress(BrokenPipeError), tool:
            assert tool.stdin
            try:
                tool.stdin.writelines(given)
            except BaseException:
                tool.kill()
                raise
        if tool.wait():
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip()
            raise SandboxStartError(f"{argv[0]} failed: {quote(said, 300)}")
