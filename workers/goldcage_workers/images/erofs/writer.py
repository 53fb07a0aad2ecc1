"""Writes trees as EROFS. The same files always get the same places, whatever their times."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Mapping

from goldcage_core.patience import check
from goldcage_workers.images.erofs import layout
from goldcage_workers.images.erofs.layout import BLOCK, DIRENT, INODE, SLOT, Header, Node, Tree
from goldcage_workers.images.erofs.trees import Packed

_KINDS = {stat.S_IFREG: 1, stat.S_IFDIR: 2, stat.S_IFLNK: 7}
_FOLDER = _KINDS[stat.S_IFDIR]
_INODE_BLOCKS = 16
"""Inodes lie together in runs of this many blocks, so that a walk reads few."""
_MAX_NAME = 255

_Entry = tuple[bytes, int, int]
"""A name, its inode and its kind."""


def write(tree: Tree, fd: int) -> None:
    """Packs an image's tree into an empty file."""
    writer = _Writer(tree, fd, 1)
    writer.write(layout.IMAGE_ROOT, {})
    header = Header(writer.blocks, writer.inodes, writer.layout.digest(), writer.long_names)
    _put(fd, layout.HEADER.pack(layout.MARK, *header), 0)
    _seal(fd, layout.IMAGE_ROOT, header.inodes, header.blocks, header.layout)


def enclose(fd: int, outer: Tree, folder: bytes) -> None:
    """Makes `outer` the root of a packed image's file, with the image as its `folder`.

    It takes the place of any earlier outer tree.
    """
    image = Packed(fd).header
    os.ftruncate(fd, image.blocks * BLOCK)
    writer = _Writer(outer, fd, image.blocks)
    writer.write(layout.OUTER_ROOT, {folder: layout.IMAGE_ROOT})
    writer.layout.update(image.layout)
    inodes = image.inodes + writer.inodes
    _seal(fd, layout.OUTER_ROOT, inodes, writer.blocks, writer.layout.digest())


def _seal(fd: int, root: int, inodes: int, blocks: int, uuid: bytes) -> None:
    """gVisor restores a sandbox only on the same superblock, so the UUID stands for the layout."""
    os.ftruncate(fd, blocks * BLOCK)
    bits = BLOCK.bit_length() - 1
    superblock = layout.SUPERBLOCK.pack(layout.MAGIC, bits, root, inodes, blocks, uuid)
    _put(fd, superblock, layout.SUPERBLOCK_AT)


class _Writer:
    """Writes one tree from a block onwards, a folder at a time."""

    def __init__(self, tree: Tree, fd: int, block: int) -> None:
        self._tree, self._fd = tree, fd
        self.blocks, self.inodes, self.long_names = block, 0, False
        self.layout = hashlib.sha256()
        self._free: Iterator[int] = iter(())
        self._shared: dict[object, tuple[int, int, int]] = {}
        """The inode, first block and names so far of each file that may have several names."""

    def write(self, root: int, grafts: Mapping[bytes, int]) -> None:
        """`grafts` are folders of the root that the file holds already, by their inodes."""
        ahead = [(self._tree.root(), root, root)]
        while ahead:
            folder, number, parent = ahead.pop()
            known = {b".": number, b"..": parent, **(grafts if number == root else {})}
            entries = [(name, inode, _FOLDER) for name, inode in known.items()]
            for name, node in sorted(self._tree.children(folder), key=lambda each: each[0]):
                check()
                if name in known:
                    continue
                if stat.S_ISDIR(node.mode):
                    ahead.append((node, inode := self._new_inode(), number))
                else:
                    inode = self._file(node)
                entries.append((name, inode, _KINDS[stat.S_IFMT(node.mode)]))
            content = self._listing(sorted(entries))
            self.layout.update(content)
            links = sum(kind == _FOLDER for _, _, kind in entries)
            self._inode(number, folder._replace(size=len(content)), self._store(content), links)

    def _file(self, node: Node) -> int:
        # Its count of names is of those in this tree, as a tool list's files have others too.
        if node.shared in self._shared:
            number, block, links = self._shared[node.shared]
        elif stat.S_ISLNK(node.mode):
            number, block, links = self._new_inode(), self._store(self._tree.target(node)), 0
        else:
            number, block, links = self._new_inode(), self._take(node.size), 0
            if node.size:
                self._tree.copy(node, self._fd, block * BLOCK)
        if node.shared:
            self._shared[node.shared] = number, block, links + 1
        self._inode(number, node, block, links + 1)
        return number

    def _inode(self, number: int, node: Node, block: int, links: int) -> None:
        facts = node.mode, node.size, block, number & 0xFFFFFFFF, node.uid, node.gid
        self.layout.update(INODE.pack(layout.EXTENDED, *facts, 0, 0, links))
        inode = INODE.pack(layout.EXTENDED, *facts, *divmod(node.mtime_ns, 10**9), links)
        _put(self._fd, inode, number * SLOT)

    def _listing(self, entries: list[_Entry]) -> bytes:
        blocks, first, used = [], 0, 0
        for at, (name, _, _) in enumerate(entries):
            if used + DIRENT.size + len(name) > BLOCK:
                blocks.append(_block(entries[first:at]).ljust(BLOCK, b"\0"))
                self.long_names |= len(entries[at - 1][0]) + BLOCK - used > _MAX_NAME
                first, used = at, 0
            used += DIRENT.size + len(name)
        return b"".join(blocks) + _block(entries[first:])

    def _new_inode(self) -> int:
        self.inodes += 1
        if not (number := next(self._free, 0)):
            number = self._take(_INODE_BLOCKS * BLOCK) * BLOCK // SLOT
            step = INODE.size // SLOT
            self._free = iter(range(number + step, self.blocks * BLOCK // SLOT, step))
        return number

    def _store(self, content: bytes) -> int:
        _put(self._fd, content, (block := self._take(len(content))) * BLOCK)
        return block

    def _take(self, size: int) -> int:
        first = self.blocks if size else 0
        self.blocks += -(-size // BLOCK)
        return first


def _block(entries: list[_Entry]) -> bytes:
    table, at = [], DIRENT.size * len(entries)
    for name, inode, kind in entries:
        table.append(DIRENT.pack(inode, at, kind))
        at += len(name)
    return b"".join(table + [name for name, _, _ in entries])


def _put(fd: int, data: bytes, offset: int) -> None:
    if os.pwrite(fd, data, offset) < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
