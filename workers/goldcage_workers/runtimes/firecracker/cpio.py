"""Writes the archive format in which Linux takes an initramfs. Archives can be concatenated."""

import stat
from collections.abc import Mapping
from pathlib import PurePosixPath


def archive(files: Mapping[str, bytes]) -> bytes:
    """Packs the files, executable and owned by root, with their folders.

    The same input gives the same bytes.
    """
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents} - {"."}
    entries = [_entry(name, stat.S_IFDIR | 0o755, b"") for name in sorted(folders)]
    entries += [_entry(name, stat.S_IFREG | 0o755, files[name]) for name in sorted(files)]
    return b"".join(entries) + _entry("TRAILER!!!", 0, b"")


def _entry(name: str, mode: int, content: bytes) -> bytes:
    path = name.encode() + b"\0"
    # inode, mode, uid, gid, links, time, size, four device numbers, name length, checksum
    fields = (0, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(path), 0)
    header = b"070701" + b"".join(b"%08x" % field for field in fields)
    return _padded(header + path) + _padded(content)


def _padded(data: bytes) -> bytes:
    return data + b"\0" * (-len(data) % 4)
