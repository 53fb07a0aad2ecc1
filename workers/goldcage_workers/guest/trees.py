"""Packs and unpacks whole folders as tar archives, so that an image needs no tar of its own.

It names no owner, as looking one up could load the image's libraries into the agent.
"""

import errno
import os
import stat

from . import protocol

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from tarfile import TarFile, TarInfo

_NEVER = ("/proc", "/sys", "/dev")
_TYPES = {
    stat.S_IFREG: b"0",
    stat.S_IFLNK: b"2",
    stat.S_IFCHR: b"3",
    stat.S_IFBLK: b"4",
    stat.S_IFDIR: b"5",
    stat.S_IFIFO: b"6",
}
_BLOCK = 512
_PIECE = protocol.MAX_PAYLOAD


class Failure(Exception):
    """Raised when the work fails on a file. An `OSError` is the stream's, and ends the sandbox."""

    def __init__(self, number: int | None, name: str = "") -> None:
        self.number = number or errno.EIO
        self.name = name
        """The entry of an archive that it failed at."""


def prepare() -> None:
    """Loads the library, which cannot be done in an action's view, and which few sandboxes need."""
    __import__("tarfile")


class Packer:
    """Sends a file or a folder as DATA frames. Below the top, it follows no link."""

    def __init__(self, link: protocol.Link, most: int, without: "Iterable[str]" = ()) -> None:
        self._link = link
        self.room = most
        self._without = {*_NEVER, *without}
        self._first_names: dict[tuple[int, int], str] = {}
        self._unsent = bytearray()
        self.left_out: list[tuple[str, int]] = []
        """The first names that are missing or damaged, each with one of the protocol's reasons."""

    def send(self, path: str) -> None:
        """Sends the archive. Its first entry is a folder as `.`, or a file by its name."""
        try:
            kind = stat.S_IFMT(os.stat(path).st_mode)
            top = os.path.realpath(path)
        except (OSError, ValueError) as error:
            raise Failure(getattr(error, "errno", errno.EINVAL)) from None
        if kind not in (stat.S_IFREG, stat.S_IFDIR):
            raise Failure(errno.EINVAL)
        pending = [(top, "." if kind == stat.S_IFDIR else os.path.basename(top))]
        while pending:
            path, name = pending.pop()
            try:
                info = os.lstat(path)
                inside = self._inside(path) if stat.S_ISDIR(info.st_mode) else []
                entry, fd = self._entry(path, name, info)
            except OSError as error:
                if path == top:
                    raise Failure(error.errno) from None
                if error.errno != errno.ENOENT:
                    self._leave_out(name, protocol.UNREADABLE)
                continue
            if entry:
                self._add_entry(entry, fd)
            pending += [(f"{path.rstrip('/')}/{each}", f"{name}/{each}") for each in inside]
        self._add(bytes(2 * _BLOCK))
        if self._unsent:
            self._link.send(protocol.DATA, bytes(self._unsent))

    def _inside(self, folder: str) -> list[str]:
        return [] if folder in self._without else sorted(os.listdir(folder), reverse=True)

    def _entry(self, path: str, name: str, info: os.stat_result) -> "tuple[TarInfo | None, int]":
        """Gives the header, if there is to be one, and a descriptor if content follows it."""
        import tarfile

        kind, fd, inode = stat.S_IFMT(info.st_mode), -1, (info.st_dev, info.st_ino)
        if path in self._without and kind != stat.S_IFDIR:
            return None, fd
        if kind not in _TYPES:
            self._leave_out(name, protocol.SPECIAL)
            return None, fd
        entry = tarfile.TarInfo(name)
        entry.type, entry.mode, entry.mtime = _TYPES[kind], info.st_mode, int(info.st_mtime)
        entry.uid, entry.gid = info.st_uid, info.st_gid
        entry.devmajor, entry.devminor = os.major(info.st_rdev), os.minor(info.st_rdev)
        if kind == stat.S_IFLNK:
            entry.linkname = os.readlink(path)
        elif inode in self._first_names:
            entry.type, entry.linkname = tarfile.LNKTYPE, self._first_names[inode]
        elif kind == stat.S_IFREG:
            fd, entry.size = (
                os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK),
                info.st_size,
            )
            if info.st_nlink > 1:
                self._first_names[inode] = name
        return entry, fd

    def _add_entry(self, entry: "TarInfo", fd: int) -> None:
        import tarfile

        try:
            if entry.size > self.room:
                raise Failure(errno.EFBIG)
            self._add(entry.tobuf(tarfile.GNU_FORMAT))
            left = entry.size
            while left and (data := read_some(fd, min(left, _PIECE))):
                self._add(data)
                left -= len(data)
        finally:
            if fd >= 0:
                os.close(fd)
        if left:  # Its header has gone, so zeros make up the size, as with tar.
            self._leave_out(entry.name, protocol.SHRANK)
        for at in range(0, left, _PIECE):
            self._add(bytes(min(_PIECE, left - at)))
        self._add(bytes(-entry.size % _BLOCK))

    def _add(self, data: bytes) -> None:
        self.room -= len(data)
        if self.room < 0:
            raise Failure(errno.EFBIG)
        self._unsent += data
        while len(self._unsent) >= _PIECE:
            self._link.send(protocol.DATA, bytes(self._unsent[:_PIECE]))
            del self._unsent[:_PIECE]

    def _leave_out(self, name: str, reason: int) -> None:
        if len(self.left_out) < protocol.MAX_SKIPPED:
            self.left_out.append((name.removeprefix("./"), reason))


def read_some(fd: int, count: int) -> bytes:
    try:
        return os.read(fd, count)
    except OSError:
        return b""


class Incoming:
    """The host's DATA frames as a file. `frame` is the last one, and in the end the next other."""

    def __init__(self, receive: "Callable[[], tuple[int, bytes]]") -> None:
        self._receive = receive
        self.frame = protocol.DATA, b""
        self._unread = bytearray()

    def read(self, count: int = _PIECE) -> bytes:
        while len(self._unread) < count and self.frame[0] == protocol.DATA:
            kind, data = self.frame = self._receive()
            if kind == protocol.DATA:
                self._unread += data
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken


def unpack(incoming: Incoming, target: str) -> None:
    """Merges the host's archive into `target`, with the powers that the agent has just then.

    A folder that is there already, or a link to one, stays as it is. Anything else is replaced.
    """
    import tarfile

    made: list[tuple[str, TarInfo]] = []
    name = ""
    try:
        with tarfile.open(fileobj=incoming, mode="r|*") as archive:  # type: ignore[call-overload]
            while entry := archive.next():
                archive.members.clear()  # Or it would remember every entry.
                name = entry.name
                path = _within(target, name)
                try:
                    is_new = _place(archive, entry, path, target)
                except FileNotFoundError:
                    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                    is_new = _place(archive, entry, path, target)
                if is_new:
                    made.append((path, entry))
        for path, entry in reversed(made):
            os.chmod(path, entry.mode & 0o1777)
            os.utime(path, (entry.mtime, entry.mtime))
    except ConnectionError:
        raise
    except OSError as error:
        raise Failure(error.errno, name.removeprefix("./")) from None
    except Exception:  # A damaged archive can raise nearly anything.
        raise Failure(errno.EBADMSG) from None
    while incoming.read():
        pass


def _within(target: str, name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError
    return "/".join([target, *parts])


def _place(archive: "TarFile", entry: "TarInfo", path: str, target: str) -> bool:
    """Makes one entry, unless it is a device or a pipe. Says whether it made a folder."""
    if entry.isdir():
        try:
            os.mkdir(path)
        except OSError as error:
            if os.path.isdir(path):
                return False
            raise OSError(errno.ENOTDIR, "") if error.errno == errno.EEXIST else error from None
        return True
    try:
        _make(archive, entry, path, target)
    except FileExistsError:
        if os.path.isdir(path) and (path == target or not os.path.islink(path)):
            raise OSError(errno.EISDIR, "") from None
        os.unlink(path)
        _make(archive, entry, path, target)
    return False


def _make(archive: "TarFile", entry: "TarInfo", path: str, target: str) -> None:
    if entry.issym():
        os.symlink(entry.linkname, path)
    elif entry.islnk():
        os.link(_within(target, entry.linkname), path, follow_symlinks=False)
    elif entry.isreg():
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode & 0o777)
        try:
            for data in _pieces(archive, entry):
                protocol.write_all(fd, data)
            if entry.mode & 0o022:  # The umask took these.
                os.fchmod(fd, entry.mode & 0o777)
            os.utime(fd, (entry.mtime, entry.mtime))
        finally:
            os.close(fd)


def _pieces(archive: "TarFile", entry: "TarInfo") -> "Iterator[bytes]":
    if entry.size and (content := archive.extractfile(entry)):
        while data := content.read(_PIECE):
            yield data
