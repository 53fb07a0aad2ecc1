"""Reads a packed image as a tar stream, for a tool that takes one in place of a folder."""

import os
import stat
import tarfile
from collections.abc import Iterator

from goldcage_core.patience import check
from goldcage_workers.images.erofs.trees import Packed


def widest(files: Packed) -> int:
    """Counts the entries of the folder that has the most."""
    most, ahead = 0, [files.root()]
    while ahead:
        check()
        nodes = [node for _, node in files.children(ahead.pop())]
        most = max(most, len(nodes))
        ahead += [node for node in nodes if stat.S_ISDIR(node.mode)]
    return most


def stream(files: Packed) -> Iterator[bytes]:
    """Gives every entry but the root, each folder before what it holds."""
    first_names: dict[object, bytes] = {}
    ahead = list(files.children(files.root()))
    while ahead:
        check()
        path, node = ahead.pop()
        entry = tarfile.TarInfo(os.fsdecode(path))
        entry.mode, entry.uid, entry.gid = stat.S_IMODE(node.mode), node.uid, node.gid
        entry.mtime = max(0, node.mtime_ns // 10**9)
        if stat.S_ISDIR(node.mode):
            entry.type = tarfile.DIRTYPE
            ahead += [(path + b"/" + name, each) for name, each in files.children(node)]
        elif stat.S_ISLNK(node.mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(files.target(node))
        elif node.shared and (first := first_names.setdefault(node.shared, path)) != path:
            entry.type, entry.linkname = tarfile.LNKTYPE, os.fsdecode(first)
        else:
            entry.size = node.size
        yield entry.tobuf(tarfile.GNU_FORMAT)
        if entry.size:
            yield from files.content(node)
            yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
