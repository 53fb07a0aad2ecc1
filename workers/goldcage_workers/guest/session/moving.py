"""Removes and moves whole trees, for an agent in `AsActionUser`. Each fails with a `Failure`.

A walk holds one folder open at a time and follows no link. So no depth is too much for it, and no
process that swaps a folder for a link can lead it elsewhere.
"""

import errno
import os
import stat
import time

from .. import protocol
from ..paths import file_at_fault, make_folders, open_folder
from ..trees import Failure
from . import attributes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

LONGEST = 300
"""Seconds after which a walk gives up, well before the host would take the agent for dead."""

_PIECE = 1 << 20


class _Walk:
    """A place in a tree. It is a context, in which an error is blamed on the entry at hand."""

    def __init__(self, folder: bytes, pause: "Callable[[], object]") -> None:
        with file_at_fault:
            self.fd = os.open(folder or b".", os.O_PATH | os.O_DIRECTORY)
        self.names: list[bytes] = []
        """The way to the entry at hand, which is in the open folder."""
        self._above: list[os.stat_result] = []
        self._pause = pause

    def __enter__(self) -> "_Walk":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        os.close(self.fd)
        if isinstance(error, OSError) and not isinstance(error, ConnectionError):
            raise Failure(error.errno, os.fsdecode(b"/".join(self.names[1:])))

    def visit(self, top: bytes) -> "Iterator[tuple[bytes, bool]]":
        """Yields each entry's name, and False. One that the caller then enters comes again after
        all that it holds, with True."""
        pending, self._deadline = [[top]], time.monotonic() + LONGEST
        while pending:
            if pending[-1]:
                self.names[len(pending) - 1 :] = [pending[-1].pop()]
                self.breathe()
                yield self.names[-1], False
                if len(self._above) == len(pending):
                    pending.append([os.fsencode(name) for name in os.listdir(self.fd)])
            elif pending.pop() or pending:
                del self.names[len(pending) :]
                self.leave()
                yield self.names[-1], True

    def enter(self, name: bytes) -> None:
        here, inside = os.fstat(self.fd), open_folder(name, self.fd)
        os.close(self.fd)
        self.fd = inside
        self._above.append(here)

    def leave(self) -> None:
        above = os.open(b"..", os.O_PATH | os.O_DIRECTORY, dir_fd=self.fd)
        os.close(self.fd)
        self.fd = above
        if not os.path.samestat(os.fstat(above), self._above.pop()):
            raise OSError(errno.ESTALE, "its folder was moved meanwhile")

    def breathe(self) -> None:
        self._pause()
        if time.monotonic() > self._deadline:
            raise OSError(errno.ETIME, "it takes too long")


def remove(path: bytes, recursive: bool, pause: "Callable[[], object]") -> None:
    """`pause` is called now and then, for the agent to see to its other work."""
    folder, top = _split(path)
    with _Walk(folder, pause) as walk:
        _remove(walk, top, recursive)


def _remove(walk: _Walk, top: bytes, recursive: bool) -> None:
    for name, emptied in walk.visit(top):
        try:
            if emptied or stat.S_ISDIR(os.lstat(name, dir_fd=walk.fd).st_mode):
                # Tried first, so that a folder which could never go is not emptied.
                os.rmdir(name, dir_fd=walk.fd)
            else:
                os.unlink(name, dir_fd=walk.fd)
        except FileNotFoundError:  # Another process was quicker.
            continue
        except OSError as error:
            if emptied or not recursive or error.errno != errno.ENOTEMPTY:
                raise
            walk.enter(name)


def move(
    source: bytes, destination: bytes, pause: "Callable[[], object]", copied: "Callable[[], object]"
) -> None:
    """Renames, or between mounts copies and removes. `copied` is called between those two."""
    folder, name = _split(source)
    source, into = os.path.join(folder, name), os.path.dirname(destination.rstrip(b"/"))
    with file_at_fault:
        if _lies_in(into, source):
            raise Failure(errno.EINVAL)
        make_folders(into)
        try:
            os.rename(source, destination)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
    if not os.access(folder or b".", os.W_OK):
        raise Failure(errno.EACCES)
    # Opened first, as the source's path may run through a link that the copy replaces.
    with _Walk(folder, pause) as origin:
        # Under another name until it is whole, so that a failure leaves both ends as they were.
        draft = b".goldcage-move-" + os.urandom(8).hex().encode()
        try:
            with _Walk(into, pause) as target, _Walk(folder, pause) as walk:
                _Copy(walk, target, into).tree(name, draft)
            with file_at_fault:
                os.rename(os.path.join(into, draft), destination)
        except Failure:
            _discard(os.path.join(into, draft), pause)
            raise
        copied()
        _remove(origin, name, recursive=True)


def _split(path: bytes) -> tuple[bytes, bytes]:
    """Gives the folder and the name of something that is there, and that has a name of its own."""
    folder, name = os.path.split(path.rstrip(b"/"))
    if name in (b"", b".", b".."):
        raise Failure(errno.EINVAL)
    with file_at_fault:
        mode = os.lstat(os.path.join(folder, name)).st_mode
    if path.endswith(b"/") and not stat.S_ISDIR(mode):  # Or it would stand for a link's target.
        raise Failure(errno.ENOTDIR)
    return folder, name


def _lies_in(path: bytes, folder: bytes) -> bool:
    if not stat.S_ISDIR(os.lstat(folder).st_mode):
        return False
    return (os.path.realpath(path) + b"/").startswith(os.path.realpath(folder) + b"/")


def _discard(draft: bytes, pause: "Callable[[], object]") -> None:
    try:
        folder, top = _split(draft)
        with _Walk(folder, pause) as walk:  # Its finished folders may be read-only.
            for name, left in walk.visit(top):
                if not left and stat.S_ISDIR(os.lstat(name, dir_fd=walk.fd).st_mode):
                    os.chmod(name, 0o700, dir_fd=walk.fd)
                    walk.enter(name)
        remove(draft, True, pause)
    except Failure:
        return


class _Copy:
    """Copies a tree as `mv` does: with modes, times, links, attributes and, if it may, owners."""

    def __init__(self, walk: _Walk, target: _Walk, into: bytes) -> None:
        self._walk, self._target, self._into = walk, target, into
        self._first_names: dict[tuple[int, int], bytes] = {}

    def tree(self, top: bytes, draft: bytes) -> None:
        walk, target = self._walk, self._target
        for name, left in walk.visit(top):
            new = name if len(walk.names) > 1 else draft
            info = os.lstat(name, dir_fd=walk.fd)
            if left:
                target.leave()
                self._finish(open_folder(new, target.fd), info)
            elif stat.S_ISDIR(info.st_mode):
                os.mkdir(new, 0o700, dir_fd=target.fd)
                target.enter(new)
                walk.enter(name)
                attributes.copy(walk.fd, target.fd)
            elif not (info.st_nlink > 1 and self._link(new, draft, info)):
                self._entry(name, new, info)

    def _link(self, new: bytes, draft: bytes, info: os.stat_result) -> bool:
        """Makes another name for a file that has been copied. Says whether it did."""
        path = os.path.join(self._into, draft, *self._walk.names[1:])
        if (first := self._first_names.setdefault((info.st_dev, info.st_ino), path)) == path:
            return False
        try:
            os.link(first, new, dst_dir_fd=self._target.fd, follow_symlinks=False)
        except OSError:  # Its path is too long, say. A copy will do.
            return False
        return True

    def _entry(self, name: bytes, new: bytes, info: os.stat_result) -> None:
        here, there = self._walk.fd, self._target.fd
        if stat.S_ISREG(info.st_mode):
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=here)
            try:
                self._file(fd, new, info)
            finally:
                os.close(fd)
            return
        if stat.S_ISLNK(info.st_mode):
            os.symlink(os.readlink(name, dir_fd=here), new, dir_fd=there)
        elif stat.S_ISFIFO(info.st_mode) or stat.S_ISSOCK(info.st_mode):
            os.mknod(new, info.st_mode, dir_fd=there)
        else:  # No step could make a device.
            raise OSError(errno.EPERM, "it is a device")
        if os.geteuid() == 0:
            os.chown(new, info.st_uid, info.st_gid, dir_fd=there, follow_symlinks=False)

    def _file(self, source: int, new: bytes, info: os.stat_result) -> None:
        fd = os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._target.fd)
        try:
            while data := os.read(source, _PIECE):
                if data.count(0) == len(data):  # A sparse file stays so.
                    os.lseek(fd, len(data), os.SEEK_CUR)
                else:
                    protocol.write_all(fd, data)
                self._walk.breathe()
            os.ftruncate(fd, os.lseek(fd, 0, os.SEEK_CUR))
            attributes.copy(source, fd)
        except BaseException:
            os.close(fd)
            raise
        self._finish(fd, info)

    def _finish(self, fd: int, info: os.stat_result) -> None:
        mode = stat.S_IMODE(info.st_mode)
        try:
            try:
                os.fchown(fd, info.st_uid, info.st_gid)
            except OSError:  # It must not run as its new owner.
                mode &= ~(stat.S_ISUID | stat.S_ISGID)
            os.fchmod(fd, mode)
            os.utime(fd, ns=(info.st_atime_ns, info.st_mtime_ns))
        finally:
            os.close(fd)
