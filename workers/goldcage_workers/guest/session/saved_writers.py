"""Finds the files that may have been written through a mapping, which changes none of their times.

Such a file is still open or mapped, which /proc shows, or has been closed, which inotify tells.
"""

import os
import select
import stat
import time

from .. import linux
from ..loop import Loop, Part, read_now

_CLOSED_AFTER_WRITING, _OVERFLOW = 0x8, 0x4000
_EVENT_BYTES = 16
_MAX_NAMES = 20_000
_REST_SECONDS = 0.25
_GONE = (FileNotFoundError, ProcessLookupError)


class Closings(Part):
    """Gathers the names of the files that are closed after writing, in the folders it watches."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._fd: int | None = None
        self._names: set[bytes] = set()
        self._missed = self._blind = False
        self._rests_until = 0.0

    def watch(self, folder: int) -> None:
        try:
            if self._fd is None:
                self._fd = linux.open_inotify()
                os.set_blocking(self._fd, False)
                os.set_inheritable(self._fd, False)
                self._loop.parts.append(self)
            linux.add_watch(self._fd, b"/proc/self/fd/%d" % folder, _CLOSED_AFTER_WRITING)
        except FileNotFoundError:
            return
        except OSError:
            self._blind = True

    def take(self) -> set[bytes] | None:
        """Gives the names since it was last asked, or None if there may have been others."""
        self._read()
        names, missed = self._names, self._missed or self._blind
        self._names, self._missed = set(), False
        return None if missed else names

    def interest(self) -> dict[int, int]:
        return {} if self._fd is None or self.patience() else {self._fd: select.POLLIN}

    def patience(self) -> float | None:
        left = self._rests_until - time.monotonic()
        return min(left, _REST_SECONDS) if left > 0 else None

    def serve(self, ready: set[int]) -> None:
        """gVisor's queue has no end, so it is emptied now and then, but not at each event."""
        if self._fd in ready:
            self._read()
            self._rests_until = time.monotonic() + _REST_SECONDS

    def _read(self) -> None:
        while self._fd is not None and (events := read_now(self._fd)):
            at = 0
            while at < len(events):
                mask = int.from_bytes(events[at + 4 : at + 8], "little")
                name = at + _EVENT_BYTES
                at = name + int.from_bytes(events[name - 4 : name], "little")
                if mask & _OVERFLOW or len(self._names) >= _MAX_NAMES:
                    self._missed = True
                else:
                    self._names.add(events[name:at].rstrip(b"\0"))


def held_open(proc: str) -> tuple[set[int], set[bytes]] | None:
    """Gives the inodes and names of the files that processes could be writing through a mapping.

    It gives None if one of them cannot be looked at.
    """
    inodes: set[int] = set()
    names: set[bytes] = set()
    folder = os.open(proc, os.O_RDONLY)  # Other users may be unable to reach it by its path.
    try:
        for pid in os.listdir(folder):
            if pid.isdigit() and pid != "1":
                try:
                    _look_as_owner(folder, pid, inodes, names)
                except _GONE:
                    continue
    except OSError:
        return None
    finally:
        os.close(folder)
    return inodes, names


def _look_as_owner(proc: int, pid: str, inodes: set[int], names: set[bytes]) -> None:
    """The agent lacks the capability to look into another user's process.

    gVisor then goes by its real ids, and Linux by its effective ones.
    """
    owner = os.stat(pid, dir_fd=proc)
    try:
        os.setresgid(owner.st_gid, 0, 0)
        os.setresuid(owner.st_uid, 0, 0)
        try:
            _look(proc, pid, inodes, names)
        except PermissionError:
            os.setegid(owner.st_gid)
            os.seteuid(owner.st_uid)
            _look(proc, pid, inodes, names)
    finally:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)


def _look(proc: int, pid: str, inodes: set[int], names: set[bytes]) -> None:
    # Descriptors first, as a file may be mapped and then closed meanwhile.
    folder = os.open(f"{pid}/fd", os.O_RDONLY, dir_fd=proc)
    try:
        numbers = os.listdir(folder)
    finally:
        os.close(folder)
    for number in numbers:
        try:
            info = os.stat(f"{pid}/fd/{number}", dir_fd=proc)
            if stat.S_ISREG(info.st_mode):
                flags = _read(proc, f"{pid}/fdinfo/{number}").partition(b"flags:")[2].split()
                if not flags or int(flags[0], 8) & os.O_ACCMODE == os.O_RDWR:
                    inodes.add(info.st_ino)
        except _GONE:
            continue
    maps = _read(proc, f"{pid}/maps")
    at = 0
    while (at := maps.find(b"s ", at) + 1) > 0:  # Few are shared, and a process has hundreds.
        fields = maps[maps.rfind(b"\n", 0, at) + 1 : maps.find(b"\n", at)].split(None, 5)
        if len(fields) == 6 and fields[1].endswith(b"s"):
            inodes.add(int(fields[4]))
            # On an overlay, Linux may give another inode here than `stat` does.
            names.add(fields[5].rpartition(b"/")[2])


def _read(proc: int, path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY, dir_fd=proc), "rb", buffering=0) as file:
        return file.readall()
