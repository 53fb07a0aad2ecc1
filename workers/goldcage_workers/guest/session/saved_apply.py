"""Makes a layer's changes in a sandbox in which nothing has run yet.

The layer came from a sandbox, so each name is one part of a path, and no link is followed.
"""

import errno
import os
import stat

from ..paths import open_folder
from . import saved_format as form
from .saved_attributes import give, give_to_link
from .saved_places import READING

_WRITING = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KERNELS = ([b"proc"], [b"sys"])


class Application:
    """One layer's. It raises `ValueError` if the layer is damaged."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders: list[int] = []
        self._names: list[bytes] = []
        self._name = b""

    @property
    def path(self) -> bytes:
        """Where it is, or where it failed."""
        return b"/".join([b"", *self._names, self._name])

    def run(self, layer: form.Reader) -> None:
        self._folders.append(os.open(self._root, READING))
        try:
            while (record := layer.record())[0] != form.END:
                self._follow(layer, *record)
        finally:
            for fd in self._folders:
                os.close(fd)

    def _follow(self, layer: form.Reader, kind: int, body: bytes) -> None:
        folder = self._folders[-1]
        if kind == form.LEAVE:
            self._name = b""
            if body:
                give(folder, body)
            os.close(self._folders.pop())
            del self._names[-1:]
            return
        name, _, rest = body.partition(b"\0")
        self._name = _checked(name)
        if kind == form.ENTER:
            self._enter(folder, name)
        elif kind in (form.CREATE, form.AMEND):
            _fill(layer, _create(folder, name) if kind == form.CREATE else _open(folder, name))
        elif kind == form.REMOVE:
            _remove(folder, name)
        elif kind == form.SYMLINK:
            target, _, attributes = rest.partition(b"\0")
            _remove(folder, name)
            os.symlink(target, name, dir_fd=folder)
            give_to_link(folder, name, attributes)
        elif kind == form.PIPE:
            _remove(folder, name)
            os.mkfifo(name, dir_fd=folder)
            fd = os.open(name, _WRITING, dir_fd=folder)
            try:
                give(fd, rest)
            finally:
                os.close(fd)
        elif kind == form.LINK:
            self._link(folder, name, rest.split(b"/")[1:])
        else:
            raise ValueError

    def _enter(self, folder: int, name: bytes) -> None:
        if len(self._names) >= form.MAX_DEPTH or [*self._names[:1], name] in _KERNELS:
            raise ValueError
        try:
            inner = open_folder(name, folder)
        except OSError as error:
            if error.errno != errno.ENOENT:
                _remove(folder, name)
            os.mkdir(name, dir_fd=folder)
            inner = open_folder(name, folder)
        self._folders.append(inner)
        self._names.append(name)

    def _link(self, folder: int, name: bytes, path: list[bytes]) -> None:
        *above, first = map(_checked, path)
        there = os.dup(self._folders[0])
        try:
            for part in above:
                outer, there = there, open_folder(part, there)
                os.close(outer)
            info = os.lstat(first, dir_fd=there)
            _remove(folder, name)
            os.link(first, name, src_dir_fd=there, dst_dir_fd=folder, follow_symlinks=False)
        finally:
            os.close(there)
        # gVisor's overlay gives the file to whoever links it.
        if os.lstat(name, dir_fd=folder)[4:6] != info[4:6]:
            os.chown(name, info.st_uid, info.st_gid, dir_fd=folder, follow_symlinks=False)
            if not stat.S_ISLNK(info.st_mode):
                os.chmod(name, stat.S_IMODE(info.st_mode), dir_fd=folder)


def _checked(name: bytes) -> bytes:
    if name in (b"", b".", b"..") or b"/" in name:
        raise ValueError
    return name


def _open(folder: int, name: bytes) -> int:
    if not stat.S_ISREG(os.lstat(name, dir_fd=folder).st_mode):
        raise ValueError
    return os.open(name, _WRITING, dir_fd=folder)


def _create(folder: int, name: bytes) -> int:
    try:
        return os.open(name, _WRITING | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    except FileExistsError:
        _remove(folder, name)
    # A mounted one, such as /etc/hosts, is still there.
    return os.open(name, _WRITING | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=folder)


def _fill(layer: form.Reader, fd: int) -> None:
    try:
        while (record := layer.record())[0] != form.CLOSE:
            offset, length = form.SPAN.unpack(record[1])
            if length > form.BLOCK or record[0] not in (form.WRITE, form.ERASE):
                raise ValueError
            if record[0] == form.WRITE:
                _write(fd, offset, layer.content(length))
            else:  # Zeros that were written over a hole would take room.
                for start, end in form.runs(os.pread(fd, length, offset)):
                    _write(fd, offset + start, bytes(end - start))
        os.ftruncate(fd, form.SIZE.unpack_from(record[1])[0])
        give(fd, record[1][form.SIZE.size :])
    finally:
        os.close(fd)


def _write(fd: int, offset: int, data: bytes) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:], offset + done)


def _remove(folder: int, name: bytes) -> None:
    """Removes whatever has this name, at any depth. What is mounted stays, and is emptied."""
    opened: list[int] = []
    ahead = [(folder, name, False)]
    try:
        while ahead:
            above, name, emptied = ahead.pop()
            try:
                if emptied:
                    os.close(opened.pop())
                    os.rmdir(name, dir_fd=above)
                elif stat.S_ISDIR(os.lstat(name, dir_fd=above).st_mode):
                    opened.append(fd := open_folder(name, above))
                    ahead.append((above, name, True))
                    ahead += [(fd, os.fsencode(each), False) for each in os.listdir(fd)]
                else:
                    os.unlink(name, dir_fd=above)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.EBUSY, errno.ENOTEMPTY):
                    raise
    finally:
        for fd in opened:
            os.close(fd)
