"""The part of EROFS that we write: no compression, no inline data and no extended attributes.

A file holds an image's tree, and may go on with a second tree that has the first as a folder.
Only the first block says which of them is the root, so the rest of the image's part never changes.
"""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

BLOCK = 4096
SLOT = 32
"""An inode's number is its offset in these."""

SUPERBLOCK_AT, MAGIC = 1024, 0xE0F5E1E2
SUPERBLOCK = struct.Struct("<I8xBxHQ12xI8x16s64x")
"""The magic, the block size in bits, the root, the counts of inodes and blocks, and the UUID."""
INODE = struct.Struct("<H2xH2xQIIIIqII16x")
"""The form, mode, size, first block, a serial number, owner, group, seconds, nanoseconds, links."""
EXTENDED = 1
DIRENT = struct.Struct("<QHBx")
"""The inode, the offset of the name in its block, and the kind."""

IMAGE_ROOT = (SUPERBLOCK_AT + SUPERBLOCK.size) // SLOT
OUTER_ROOT = IMAGE_ROOT + INODE.size // SLOT

MARK = b"goldcage-erofs\0\1"
HEADER = struct.Struct("<16sQQ32s?")
"""`MARK` and then `Header`, in the bytes that EROFS leaves for a boot loader."""


class Header(NamedTuple):
    """What a file says of its image's part."""

    blocks: int
    inodes: int
    layout: bytes
    """A hash of all its inodes and folders but their times."""
    long_names: bool
    """Whether some folder's block ends in a name and padding of over 255 bytes together."""


class Node(NamedTuple):
    """A folder, a file or a symbolic link."""

    mode: int
    uid: int
    gid: int
    mtime_ns: int
    size: int
    shared: object
    """Equal for the hard links to one file. It may be None for a file that has one name."""
    place: Any
    """Where its tree finds it."""


class Tree(Protocol):
    """Files that can be packed."""

    def root(self) -> Node: ...

    def children(self, folder: Node) -> Iterator[tuple[bytes, Node]]: ...

    def target(self, link: Node) -> bytes: ...

    def content(self, file: Node) -> Iterator[bytes]: ...

    def copy(self, file: Node, fd: int, offset: int) -> None:
        """Writes the file's content there."""
