"""Says where in its view a session can have written, so that an export looks nowhere else."""

import errno
import os
import stat

from ..paths import open_folder
from ..view import SCRIPTS, SHARED_MEMORY, SPOOL, View
from .saved_format import MAX_DEPTH

SHELLS = f"{SCRIPTS}/.shells"
READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY

_PASSED = tuple(path.encode() for path in ("/dev", SCRIPTS))
_NEVER = tuple(path.encode() for path in ("/proc", "/sys", "/run/goldcage", SPOOL))
_SPOOLS = f"{SPOOL}.".encode()
_VANISHED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO, errno.ESTALE)


class Places:
    """The parts of a view that have been mounted in it, and the ways to them."""

    def __init__(self, view: View) -> None:
        self.own = {path.encode() for path in (*view.own_folders(), SHELLS)}
        self.ways: dict[bytes, set[bytes]] = {}
        for path in (*self.own, *(each.encode() for each in view.own_files())):
            while path:
                path, _, name = path.rpartition(b"/")
                self.ways.setdefault(path, set()).add(name)
        self.halves = view.halves()
        # A mapping's first write sets the times of a file on ext4.
        self.times_tell = os.path.exists(f"{view.root}/proc/fs/ext4")


class Place:
    """An open folder of the view, with its upper and lower halves where it is the overlay's."""

    def __init__(self, places: Places, fd: int, path: bytes, above: "Place | None") -> None:
        self._places, self.fd, self.path = places, fd, path
        self.depth: int = above.depth + 1 if above else 0
        self.info = os.fstat(fd)
        self.upper: int | None = None
        self.lower: int | None = None
        self.own: bool = path in places.own
        """Whether all that is in it is the session's."""
        if above and path not in _PASSED:
            # Root can move a folder that has a mount in it.
            self.own |= above.own or self.info.st_dev != above.info.st_dev

    @classmethod
    def top(cls, places: Places, view: View) -> "Place":
        place = cls(places, os.open(view.root, READING), b"", None)
        if places.halves:
            place.upper, place.lower = (os.open(half, READING) for half in places.halves)
        return place

    @property
    def written(self) -> bool:
        """False of one that is only on the way to another."""
        return self.own or self.upper is not None

    @property
    def hides_writes(self) -> bool:
        return not self._places.times_tell or self.path.startswith(SHARED_MEMORY.encode())

    def enter(self, name: bytes) -> "Place":
        if self.depth >= MAX_DEPTH:
            raise RecursionError
        # Only the first few parts tell one place from another.
        path = self.path + b"/" + name if self.depth < 16 else self.path
        inner = Place(self._places, open_folder(name, self.fd), path, self)
        if not inner.own and path not in _PASSED:
            inner.upper, inner.lower = _half(self.upper, name), _half(self.lower, name)
        return inner

    def names(self) -> set[bytes]:
        """Gives the names that may have been written. Those of whiteouts lead to nothing."""
        found = _list(self.fd if self.own else self.upper)
        return self._saved(found | self._places.ways.get(self.path, set()))

    def deleted(self) -> frozenset[bytes]:
        """Gives the image's names that are not here, which needs no knowledge of any overlay."""
        if self.upper is None or self.lower is None:
            return frozenset()
        return frozenset(self._saved(_list(self.lower) - _list(self.fd)))

    def close(self) -> None:
        for fd in self.fd, self.upper, self.lower:
            if fd is not None:
                os.close(fd)

    def _saved(self, names: set[bytes]) -> set[bytes]:
        if self.path not in (b"", b"/run"):
            return names
        paths = {name: self.path + b"/" + name for name in names}
        return {n for n, path in paths.items() if not (path in _NEVER or path.startswith(_SPOOLS))}


def _half(folder: int | None, name: bytes) -> int | None:
    try:
        if folder is None or not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            return None
        return open_folder(name, folder)
    except OSError as error:
        if not vanished(error):
            raise
        return None


def _list(folder: int | None) -> set[bytes]:
    try:
        return set() if folder is None else set(map(os.fsencode, os.listdir(folder)))
    except FileNotFoundError:
        return set()


def vanished(error: OSError) -> bool:
    """Says whether a name has gone, or has become something else, since it was looked at."""
    return error.errno in _VANISHED
