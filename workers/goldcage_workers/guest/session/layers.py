"""Adds a build's layers to the sandbox's files, and sends what a step changed as another.

A layer is a tar archive in which `.wh.NAME` removes NAME. Changes are found by comparing two scans,
which needs nothing of the image and no sight of the overlay. Only a build's sandbox is sent this.
"""

import errno
import os
import stat
import tarfile
from collections.abc import Iterator

from .. import protocol
from ..as_action_user import InView
from ..loop import Exchange
from ..protocol import Link
from ..trees import Incoming
from ..view import SCRIPTS, SPOOL, View

_WHITEOUT = ".wh."
_KERNELS = ("/proc", "/sys", "/dev")
_SANDBOXES = ("/etc/hosts", "/etc/hostname", "/etc/resolv.conf")
_UNSCANNED = frozenset((*_KERNELS, *_SANDBOXES, SCRIPTS, SPOOL, "/run/goldcage"))


class Layers:
    """Answers the host's calls: `apply` a layer, `mark` the files, `export` what has changed."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._marked: dict[str, int] = {}

    def call(self, link: Exchange, verb: str) -> None:
        number = 0
        try:
            with InView(self._view):
                if verb == "apply":
                    _apply(Incoming(link.receive), self._marked)
                elif verb == "mark":
                    self._marked = {path: _signature(info) for path, info in _scan()}
                else:
                    self._export(link)
        except OSError as error:
            number = error.errno or errno.EIO
        if verb == "apply":
            link.skip_input()
        link.send(protocol.DONE, bytes([number]))

    def _export(self, link: Link) -> None:
        layer = _Outgoing(link)
        before, self._marked = self._marked, {}
        folders = {""}
        first_names: dict[tuple[int, int], str] = {}
        for path, info in _scan():
            self._marked[path] = _signature(info)
            if stat.S_ISDIR(info.st_mode):
                folders.add(path)
            if before.pop(path, None) != self._marked[path]:
                layer.add(path, info, first_names)
        for path in before:
            folder, _, name = path.rpartition("/")
            if folder in folders:
                layer.begin(tarfile.TarInfo(f"{folder}/{_WHITEOUT}{name}"[1:]))
        layer.close()


def _scan() -> Iterator[tuple[str, os.stat_result]]:
    """Yields every file, link and folder, each after the folder that it is in."""
    ahead = [""]
    while ahead:
        folder = ahead.pop()
        os.chdir(folder or "/")  # On gVisor, each part of a path adds to a look's cost.
        for name in sorted(os.listdir()):
            if (path := f"{folder}/{name}") not in _UNSCANNED:
                info = os.lstat(name)
                if stat.S_IFMT(info.st_mode) in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
                    yield path, info
                if stat.S_ISDIR(info.st_mode):
                    ahead.append(path)


def _signature(info: os.stat_result) -> int:
    owned = info.st_mode, info.st_uid, info.st_gid
    if stat.S_ISDIR(info.st_mode):
        return hash(owned)
    return hash(
        (*owned, info.st_size, info.st_nlink, info.st_mtime_ns, info.st_ctime_ns, info.st_ino)
    )


class _Outgoing:
    """A tar archive that goes to the host as it is written."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._unsent = bytearray()

    def add(self, path: str, info: os.stat_result, first_names: dict[tuple[int, int], str]) -> None:
        entry = tarfile.TarInfo(path[1:])
        entry.mode, entry.mtime = stat.S_IMODE(info.st_mode), int(info.st_mtime)
        entry.uid, entry.gid = info.st_uid, info.st_gid
        inode = info.st_dev, info.st_ino
        if stat.S_ISDIR(info.st_mode):
            entry.type = tarfile.DIRTYPE
        elif stat.S_ISLNK(info.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        elif info.st_nlink > 1 and first_names.setdefault(inode, entry.name) != entry.name:
            entry.type, entry.linkname = tarfile.LNKTYPE, first_names[inode]
        else:
            entry.size = info.st_size
        self.begin(entry)
        if left := entry.size:
            with open(path, "rb", buffering=0) as file:
                while left:
                    if not (data := file.read(min(left, 1 << 20))):
                        raise OSError(errno.EIO, "it shrank")
                    left -= len(data)
                    self._write(data)
            self._write(bytes(-entry.size % tarfile.BLOCKSIZE))

    def begin(self, entry: tarfile.TarInfo) -> None:
        self._write(entry.tobuf(tarfile.GNU_FORMAT))

    def close(self) -> None:
        self._write(bytes(2 * tarfile.BLOCKSIZE), least=1)

    def _write(self, data: bytes, least: int = protocol.MAX_PAYLOAD) -> None:
        self._unsent += data
        while len(self._unsent) >= least:
            self._link.send(protocol.DATA, bytes(self._unsent[: protocol.MAX_PAYLOAD]))
            del self._unsent[: protocol.MAX_PAYLOAD]


def _apply(incoming: Incoming, marked: dict[str, int]) -> None:
    """Keeps `marked` in step, which spares a scan."""
    with tarfile.open(fileobj=incoming, mode="r|") as archive:  # type: ignore[call-overload]
        while entry := archive.next():
            archive.members.clear()  # Or it would remember every entry.
            folder, name = os.path.split(path := f"/{entry.name}")
            if path in _SANDBOXES or f"/{entry.name.partition('/')[0]}" in _KERNELS:
                continue
            if name.startswith(_WHITEOUT):
                _remove(os.path.join(folder, name.removeprefix(_WHITEOUT)), marked)
            else:
                if not (entry.isdir() and _is_folder(path)):
                    _remove(path, marked)
                _place(archive, entry, path)
                marked[path] = _signature(os.lstat(path))


def _place(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: str) -> None:
    if entry.islnk():
        # gVisor's overlay gives the file to whoever links it, so its owner is set again.
        os.link(f"/{entry.linkname}", path, follow_symlinks=False)
    elif entry.issym():
        os.symlink(entry.linkname, path)
    elif not entry.isdir():
        archive.makefile(entry, path)
        os.utime(path, (entry.mtime, entry.mtime))
    elif not os.path.isdir(path):
        os.mkdir(path)
    os.lchown(path, entry.uid, entry.gid)
    if not entry.issym():
        os.chmod(path, entry.mode)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _remove(path: str, marked: dict[str, int]) -> None:
    marked.pop(path, None)
    if not os.path.lexists(path):
        return
    if not _is_folder(path):
        os.unlink(path)
        return
    for name in os.listdir(path):
        _remove(f"{path}/{name}", marked)
    os.rmdir(path)
