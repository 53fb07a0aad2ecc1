"""The two places that an image's files are read from: a folder, and a file that we packed."""

import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from goldcage_core.patience import check
from goldcage_workers.images.erofs import layout
from goldcage_workers.images.erofs.layout import BLOCK, DIRENT, INODE, SLOT, Header, Node
from goldcage_workers.images.files import give

_OPENING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_KINDS = stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK
_STEP, _READ = 16 << 20, 1 << 20
"""Bytes that are copied at a time, and that are read into memory at a time."""


class Folder:
    """A tree on the disk, without its devices, pipes and sockets. No link in it is followed."""

    def __init__(self, top: Path) -> None:
        self._top = os.fsencode(top)

    def root(self) -> Node:
        return _node(self._top)

    def children(self, folder: Node) -> Iterator[tuple[bytes, Node]]:
        for name in os.listdir(folder.place):
            if stat.S_IFMT((node := _node(folder.place + b"/" + name)).mode) in _KINDS:
                yield name, node

    def target(self, link: Node) -> bytes:
        return os.readlink(bytes(link.place))

    def content(self, file: Node) -> Iterator[bytes]:
        with open(os.open(file.place, _OPENING), "rb", buffering=0) as source:
            while data := source.read(min(_READ, file.size)):
                check()
                yield data

    def copy(self, file: Node, fd: int, offset: int) -> None:
        source = os.open(file.place, _OPENING)
        try:
            copy_range(source, 0, fd, offset, file.size)
        finally:
            os.close(source)


class Packed:
    """The image's part of an open file. Raises `OSError` where that is damaged."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        mark, *fields = layout.HEADER.unpack(self._read(0, layout.HEADER.size))
        self.header = Header(*fields)
        self.size = self.header.blocks * BLOCK
        if mark != layout.MARK or os.fstat(fd).st_size < self.size:
            raise damaged()

    def root(self) -> Node:
        return self._node(layout.IMAGE_ROOT)

    def children(self, folder: Node) -> Iterator[tuple[bytes, Node]]:
        for at in range(0, folder.size, BLOCK):
            block = self._read(folder.place + at, min(BLOCK, folder.size - at))
            names_at = int.from_bytes(block[8:10], "little")
            if not 0 < names_at < len(block) or names_at % DIRENT.size:
                raise damaged()
            entries = list(DIRENT.iter_unpack(block[:names_at]))
            ends = [start for _, start, _ in entries[1:]] + [len(block.rstrip(b"\0"))]
            for (number, start, _), end in zip(entries, ends, strict=True):
                if not (name := block[start:end]) or b"/" in name or b"\0" in name:
                    raise damaged()
                if name not in (b".", b".."):
                    yield name, self._node(number)

    def target(self, link: Node) -> bytes:
        return self._read(link.place, min(link.size, BLOCK))

    def copy(self, file: Node, fd: int, offset: int) -> None:
        copy_range(self.fd, file.place, fd, offset, file.size)

    def content(self, file: Node) -> Iterator[bytes]:
        for at in range(0, file.size, _READ):
            check()
            yield self._read(file.place + at, min(_READ, file.size - at))

    def has_files_in(self, path: str) -> bool:
        """Says whether that is a folder, by a way with no link, and is not empty."""
        node: Node | None = self.root()
        for part in os.fsencode(path).split(b"/"):
            if node and stat.S_ISDIR(node.mode):
                node = next((each for name, each in self.children(node) if name == part), None)
            else:
                return False
        return bool(node and stat.S_ISDIR(node.mode) and any(self.children(node)))

    def unpack(self, top: Path) -> None:
        """Makes the tree. Each entry is made anew in a folder just made, so no link is followed."""
        first_names: dict[object, bytes] = {}
        ahead = [(os.fsencode(top), self.root())]
        folders = []
        while ahead:
            check()
            path, node = ahead.pop()
            if stat.S_ISDIR(node.mode):
                os.mkdir(path, 0o700)
                folders.append((path, node))
                ahead += [(path + b"/" + name, each) for name, each in self.children(node)]
                continue
            if node.shared and (first := first_names.setdefault(node.shared, path)) != path:
                os.link(first, path, follow_symlinks=False)
                continue
            if stat.S_ISLNK(node.mode):
                os.symlink(self.target(node), path)
            else:
                with open(path, "xb", buffering=0) as file:
                    self.copy(node, file.fileno(), 0)
            _finish(path, node)
        for path, node in reversed(folders):
            _finish(path, node)

    def _node(self, number: int) -> Node:
        form, mode, size, block, _, uid, gid, seconds, nanoseconds, links = INODE.unpack(
            self._read(number * SLOT, INODE.size)
        )
        if form != layout.EXTENDED or stat.S_IFMT(mode) not in _KINDS:
            raise damaged()
        shared = number if links > 1 and not stat.S_ISDIR(mode) else None
        return Node(mode, uid, gid, seconds * 10**9 + nanoseconds, size, shared, block * BLOCK)

    def _read(self, offset: int, size: int) -> bytes:
        if offset >> 62 or len(data := os.pread(self.fd, size, offset)) < size:
            raise damaged()
        return data


def copy_range(source: int, start: int, target: int, offset: int, size: int) -> None:
    """Copies within the kernel, which shares the blocks where the file system can."""
    done = 0
    while done < size:
        check()
        step = min(_STEP, size - done)
        try:
            copied = os.copy_file_range(source, target, step, start + done, offset + done)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            copied = os.pwrite(target, os.pread(source, step, start + done), offset + done)
        if not copied:
            raise damaged()
        done += copied


def _node(path: bytes) -> Node:
    info = os.lstat(path)
    linked = info.st_nlink > 1 and not stat.S_ISDIR(info.st_mode)
    shared = (info.st_dev, info.st_ino) if linked else None
    size = info.st_size
    return Node(info.st_mode, info.st_uid, info.st_gid, info.st_mtime_ns, size, shared, path)


def _finish(path: bytes, node: Node) -> None:
    give(Path(os.fsdecode(path)), node.uid, node.gid)
    if not stat.S_ISLNK(node.mode):
        os.chmod(path, node.mode & (0o7777 if stat.S_ISDIR(node.mode) else 0o1777))
    os.utime(path, ns=(node.mtime_ns, node.mtime_ns), follow_symlinks=False)


def damaged() -> OSError:
    return OSError(errno.EIO, "a file of the image is damaged")
