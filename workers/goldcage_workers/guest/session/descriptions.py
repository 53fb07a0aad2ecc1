"""Describes a path, or all that is under a folder, as the host's `descriptions` reads it."""

import errno
import os
import stat

from .. import accounts, protocol
from ..paths import file_at_fault
from ..protocol import Link
from ..trees import Failure
from . import attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_KINDS = {stat.S_IFREG: 0, stat.S_IFDIR: 1, stat.S_IFLNK: 2}
_OTHER = 3
_MAX_ACCOUNT_BYTES = 256
_BATCH = 64
"""The entries that go in one write."""


def kind_and_size(info: os.stat_result) -> tuple[bytes, bytes]:
    size = info.st_size if stat.S_ISREG(info.st_mode) else 0
    return bytes([_KINDS.get(stat.S_IFMT(info.st_mode), _OTHER)]), size.to_bytes(8, "big")


def describe(path: bytes, follow: bool) -> bytes:
    with file_at_fault:
        info = os.stat(path, follow_symlinks=follow)
        if stat.S_ISLNK(info.st_mode):
            folder, name = os.path.split(path)
            whole = os.path.join(os.path.realpath(folder), name)
        else:
            whole = os.path.realpath(path)
        if len(whole) > protocol.MAX_PAYLOAD // 2:
            raise Failure(errno.ENAMETOOLONG)
        return _Describer().describe(path, whole, info, follow)


def walk(link: Link, top: bytes, depth: int, pause: "Callable[[], None]") -> None:
    """Sends an ENTRY for each path under `top`, in order, and names it from there."""
    describer, frames = _Describer(), []
    with file_at_fault:
        waiting = _held(top, b"", protocol.MAX_FILES)
    room = protocol.MAX_FILES - len(waiting)
    while waiting:
        name, info = waiting.pop()
        path = os.path.join(top, name)
        try:
            frames.append(protocol.frame(protocol.ENTRY, describer.describe(path, name, info)))
            if stat.S_ISDIR(info.st_mode) and name.count(b"/") + 1 < depth:
                below = _held(path, name + b"/", room)
                room -= len(below)
                waiting += below
        except OSError:  # A link has just gone, or a folder cannot be entered.
            pass
        if len(frames) == _BATCH or not waiting:
            protocol.write_all(link.out, b"".join(frames))
            frames.clear()
            pause()


def _held(folder: bytes, prefix: bytes, room: int) -> list[tuple[bytes, os.stat_result]]:
    """Gives what a folder holds, with the last name first."""
    found: list[tuple[bytes, os.stat_result]] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if len(found) == room:
                raise Failure(errno.E2BIG)
            try:
                found.append((prefix + entry.name, entry.stat(follow_symlinks=False)))
            except FileNotFoundError:
                continue
    return sorted(found, reverse=True)


class _Describer:
    """Remembers the owners' names, each of which takes reading two files."""

    def __init__(self) -> None:
        self._names: dict[tuple[int, int], list[bytes]] = {}

    def describe(
        self, path: bytes, shown: bytes, info: os.stat_result, follow: bool = False
    ) -> bytes:
        kind, size = kind_and_size(info)
        seconds, nanoseconds = divmod(info.st_mtime_ns, 10**9)
        numbers = (
            kind + stat.S_IMODE(info.st_mode).to_bytes(2, "big"),
            info.st_uid.to_bytes(4, "big") + info.st_gid.to_bytes(4, "big") + size,
            seconds.to_bytes(8, "big", signed=True) + nanoseconds.to_bytes(4, "big"),
        )
        if (ids := (info.st_uid, info.st_gid)) not in self._names:
            self._names[ids] = [name[:_MAX_ACCOUNT_BYTES] for name in accounts.names(*ids)]
        texts = [shown, *self._names[ids], os.readlink(path) if stat.S_ISLNK(info.st_mode) else b""]
        if stat.S_ISREG(info.st_mode) or stat.S_ISDIR(info.st_mode):
            for name, value in attributes.read(path, follow):
                texts += name, value.hex().encode()
        return b"".join(numbers) + b"\0".join(texts)
