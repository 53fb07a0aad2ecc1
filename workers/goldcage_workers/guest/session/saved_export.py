"""Walks the places that a session can write, and sends how they differ from an earlier walk."""

import errno
import os
import stat
import struct
import time
from collections.abc import Callable

from . import saved_format as form
from .saved_attributes import describe
from .saved_content import Content
from .saved_places import READING, Place, vanished
from .saved_writers import Closings

_SEEN = struct.Struct("=qQ")
"""A file's signature and its inode. The digests of its blocks follow."""
_SETTLING_NS = 10**9
"""A file that changed this lately may change again, and keep its times."""


class Folder:
    """What an export found in a folder."""

    __slots__ = ("deleted", "files", "folders", "settled", "signature")

    def __init__(self) -> None:
        self.signature, self.settled = 0, False
        self.files: dict[bytes, bytes] = {}
        self.folders: dict[bytes, Folder] = {}
        self.deleted: frozenset[bytes] = frozenset()

    def inodes(self, names: set[bytes] | None) -> set[int]:
        """Gives those of the files with these names, or of all, at any depth."""
        found: set[int] = set()
        ahead = [self] if names is None or names else []
        while ahead:
            folder = ahead.pop()
            ahead += folder.folders.values()
            for name in folder.files if names is None else folder.files.keys() & names:
                found.add(_SEEN.unpack_from(folder.files[name])[1])
        return found


class _Visit:
    """A folder that the walk is in."""

    def __init__(self, place: Place, name: bytes, before: Folder) -> None:
        self.place, self.name, self.before, self.now = place, name, before, Folder()
        self.ahead: list[bytes] = []
        self.changed = True


class Export:
    """One walk. The files with `doubted` inodes are read, though their times are as they were."""

    def __init__(
        self,
        layer: form.Writer,
        content: Content,
        closings: Closings,
        doubted: set[int],
        pause: Callable[[], None],
    ) -> None:
        self._layer, self._content, self._closings = layer, content, closings
        self._doubted, self._pause = doubted, pause
        self._settled_by = time.time_ns() - _SETTLING_NS
        self._visits: list[_Visit] = []
        self._entered = 0
        """How many of the visits the layer has been told of."""
        self._name = b""
        self._linked: dict[tuple[int, int], tuple[bytes, bytes, bool]] = {}
        """Of a file with several names: its first path, what was seen, and if it was made anew."""
        self.unsettled: set[int] = set()

    @property
    def path(self) -> bytes:
        """Where it is, or where it failed."""
        return b"/".join([*(visit.name for visit in self._visits), self._name])

    def run(self, top: Place, before: Folder) -> Folder:
        self._entered = 1
        try:
            now = self._begin(top, b"", before)
            while self._visits:
                if (visit := self._visits[-1]).ahead:
                    self._name = visit.ahead.pop()
                    self._look(visit, self._name)
                    self._pause()
                else:
                    self._leave(visit)
            return now
        finally:
            for visit in self._visits:
                visit.place.close()

    def _begin(self, place: Place, name: bytes, before: Folder) -> Folder:
        self._visits.append(visit := _Visit(place, name, before))
        self._name = b""
        now = visit.now
        now.signature = hash((_signature(place.info), place.written))
        now.settled, now.deleted = place.info.st_ctime_ns < self._settled_by, before.deleted
        visit.changed = now.signature != before.signature or not before.settled
        if visit.changed:
            if place.hides_writes:
                self._closings.watch(place.fd)
            now.deleted = place.deleted()
        for gone in sorted(now.deleted - before.deleted):
            self._record(form.REMOVE, gone)
        names = before.files.keys() | before.folders.keys()
        if visit.changed or not place.own:  # A copy-up may leave its folder's times alone.
            names |= place.names()
        visit.ahead = sorted(names, reverse=True)
        return now

    def _leave(self, visit: _Visit) -> None:
        place = visit.place
        if (place.written and visit.changed) or self._entered == len(self._visits):
            self._record(form.LEAVE, describe(place.info, place.fd) if place.written else b"")
            self._entered -= 1
        self._visits.pop().place.close()

    def _look(self, visit: _Visit, name: bytes) -> None:
        try:
            info = os.lstat(name, dir_fd=visit.place.fd)
            if stat.S_ISDIR(info.st_mode):
                self._look_inside(visit, name)
                return
            if seen := self._look_at_file(visit, name, info):
                visit.now.files[name] = seen
                return
        except OSError as error:
            if not vanished(error) or self._visits[-1] is not visit:
                raise
        if name in visit.before.files or name in visit.before.folders:
            self._record(form.REMOVE, name)

    def _look_inside(self, visit: _Visit, name: bytes) -> None:
        inner, before = visit.place.enter(name), visit.before.folders.get(name) or Folder()
        visit.now.folders[name] = self._begin(inner, name, before)

    def _look_at_file(self, visit: _Visit, name: bytes, info: os.stat_result) -> bytes:
        """Returns what to remember of it, or nothing if it cannot be saved."""
        before, inode = visit.before.files.get(name, b""), (info.st_dev, info.st_ino)
        same = before.startswith(_SEEN.pack(_signature(info), info.st_ino))
        if info.st_nlink > 1 and inode in self._linked:
            path, seen, anew = self._linked[inode]
            if anew or not same:
                self._record(form.LINK, name + b"\0" + path)
            return seen
        if info.st_ctime_ns >= self._settled_by:
            self.unsettled.add(info.st_ino)
        if same and info.st_ino not in self._doubted:
            seen, anew = before, False
        elif stat.S_ISREG(info.st_mode):
            seen, anew = self._send_regular(visit.place.fd, name, before)
        else:
            seen, anew = self._send_special(visit.place.fd, name, info), True
        if seen and info.st_nlink > 1 and _SEEN.unpack_from(seen)[1] == info.st_ino:
            self._linked[inode] = self.path, seen, anew
        return seen

    def _send_regular(self, folder: int, name: bytes, before: bytes) -> tuple[bytes, bool]:
        fd = os.open(name, READING | os.O_NOATIME, dir_fd=folder)
        try:
            if not stat.S_ISREG((info := os.fstat(fd)).st_mode):
                return b"", False
            seen = _SEEN.pack(_signature(info), info.st_ino)
            # A change in place reaches the file's other names, so it must be the same file.
            amends = before[8 : _SEEN.size] == seen[8:] and _was_regular(before)
            begun = False

            def begin() -> None:
                nonlocal begun
                if not begun:
                    self._record(form.AMEND if amends else form.CREATE, name)
                    begun = True

            if not before.startswith(seen):
                begin()
            known = before[_SEEN.size :] if amends else b""
            digests = self._content.send(fd, info.st_size, known, begin)
            if begun:
                self._layer.record(form.CLOSE, form.SIZE.pack(info.st_size) + describe(info, fd))
            return seen + digests, not amends
        finally:
            os.close(fd)

    def _send_special(self, folder: int, name: bytes, info: os.stat_result) -> bytes:
        """A socket is nothing without its process, and no session can make a device."""
        if stat.S_ISLNK(info.st_mode):
            try:
                target = os.readlink(name, dir_fd=folder)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise
                return b""
            self._record(form.SYMLINK, b"\0".join((name, target, describe(info))))
        elif stat.S_ISFIFO(info.st_mode):
            self._record(form.PIPE, name + b"\0" + describe(info))
        else:
            return b""
        return _SEEN.pack(_signature(info), info.st_ino) + b"!"

    def _record(self, kind: int, body: bytes) -> None:
        for visit in self._visits[self._entered :]:
            self._layer.record(form.ENTER, visit.name)
        self._entered = len(self._visits)
        self._layer.record(kind, body)


def _was_regular(seen: bytes) -> bool:
    """Any other has one byte more. Its inode may have gone to a regular file since."""
    return len(seen) % 2 == 0


def _signature(info: os.stat_result) -> int:
    # From `st_mode` to `st_size`, but for the device, whose number a restore may change.
    return hash((info[:2], info[3:7], info.st_mtime_ns, info.st_ctime_ns))
