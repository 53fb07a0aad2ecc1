"""Saves what a sandbox made on this host. It never writes or links outside its target.

Every folder on the way is opened without following a link, and every file is written under a new
name and then renamed, so nothing that is there already is written through. The standard library's
`data` filter is no substitute: it has had escapes in releases of Python that we support.
"""

import errno
import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tarfile import TarInfo
from typing import BinaryIO

from goldcage_core.contract.modes import MODE_BITS
from goldcage_core.contract.tar_entries import Entry, entries, malformed

MAX_DEPTH = 128
MAX_LEFT_OUT = 10_000
"""Entries that are named as left out. The last name is then `...`."""

_LEADS_OUT = "it is a link that could lead outside the folder"
_REASONS = {
    errno.ENOENT: "the folder that holds it was not saved",
    errno.ENOTDIR: "a file or a link is in the way",
    errno.ELOOP: "a file or a link is in the way",
    errno.EISDIR: "a folder is in the way",
    errno.ENAMETOOLONG: "its name is too long for this file system",
    errno.EILSEQ: "this file system refuses its name",
}

Parts = tuple[str, ...]


class _LeftOut(Exception):
    """Raised when one entry cannot be saved, and the others can."""


def save(archive: BinaryIO, target: Path, *, folder_only: bool = False) -> dict[str, str]:
    """Saves an archive's one file as `target`, or merges its folder into `target`.

    Gives the paths that were left out, each with the reason.
    """
    found = entries(archive)
    if not (first := next(found, None)):
        raise malformed("is empty")
    top, content = first
    if not (top.isdir() or (top.isreg() and not folder_only)):
        raise malformed("does not begin with what was asked for")
    target.parent.mkdir(parents=True, exist_ok=True)
    if top.isdir():
        is_new = not target.is_dir()
        if is_new:
            target.mkdir(_folder_mode(top))
        with _opened(target) as root:
            return _Folder(root, os.path.realpath(target)).fill(top if is_new else None, found)
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))

    def checked() -> Iterator[bytes]:
        yield from content
        if next(found, None):
            raise malformed("holds more than the file")

    with _opened(target.parent) as parent:
        _write(parent, target.name, top, checked())
    return {}


class _Folder:
    """One archive's way into one folder."""

    def __init__(self, root: int, path: str) -> None:
        self._root, self._path = root, path
        self._left_out: dict[str, str] = {}
        self._written: set[int] = set()
        self._made: list[tuple[Parts, float]] = []
        self._links: list[tuple[Parts, str]] = []

    def fill(self, top: TarInfo | None, found: Iterable[Entry]) -> dict[str, str]:
        """Saves the entries. A folder that was there already keeps its mode."""
        if top:
            self._made.append(((), top.mtime))
        for entry, content in found:
            with self._or_left_out(entry.name.removeprefix("./").rstrip("/")):
                self._place(_parts(entry.name), entry, content)
        self._make_links()
        for parts, mtime in self._made:
            with self._folder(parts) as folder:
                _set_time(folder, mtime)
        return self._left_out

    def _place(self, parts: Parts, entry: TarInfo, content: Iterable[bytes]) -> None:
        with self._folder(parts[:-1]) as parent:
            if entry.isdir():
                self._make_folder(parent, parts, entry)
            elif entry.isreg():
                self._written.add(_write(parent, parts[-1], entry, content))
            elif entry.islnk():
                self._hard_link(parent, parts[-1], _parts(entry.linkname))
            elif not entry.issym():
                raise _LeftOut("it is a pipe or a device")
            elif _climbs_out(len(parts) - 1, entry.linkname):
                raise _LeftOut(_LEADS_OUT)
            else:
                self._links.append((parts, entry.linkname))

    def _make_folder(self, parent: int, parts: Parts, entry: TarInfo) -> None:
        with suppress(FileExistsError):
            os.mkdir(parts[-1], _folder_mode(entry), dir_fd=parent)
            self._made.append((parts, entry.mtime))
        os.close(_open(parts[-1], parent))  # A file or a link may be in its place.

    def _hard_link(self, parent: int, name: str, to: Parts) -> None:
        with self._folder(to[:-1]) as folder:
            info = os.stat(to[-1], dir_fd=folder, follow_symlinks=False)
            # A file that was here before may have another name outside.
            if not (stat.S_ISREG(info.st_mode) and info.st_ino in self._written):
                raise _LeftOut("it is a hard link to a file that was not saved")
            link = partial(os.link, to[-1], src_dir_fd=folder, dst_dir_fd=parent)
            _replace(parent, name, link)

    def _make_links(self) -> None:
        """Makes the symbolic links, and takes back any that leads out through another."""
        made: dict[Parts, None] = {}
        try:
            for parts, to in self._links:
                with self._or_left_out("/".join(parts)), self._folder(parts[:-1]) as parent:
                    if self._leads_out(*parts[:-1], to):
                        raise _LeftOut(_LEADS_OUT)
                    _replace(parent, parts[-1], partial(os.symlink, to, dir_fd=parent))
                    made[parts] = None
        finally:
            for parts in [each for each in made if self._leads_out(*each)]:
                with self._or_left_out("/".join(parts)), self._folder(parts[:-1]) as parent:
                    os.unlink(parts[-1], dir_fd=parent)
                    raise _LeftOut(_LEADS_OUT)

    def _leads_out(self, *parts: str) -> bool:
        path = os.path.join(self._path, *parts)
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                os.stat(path)  # The kernel gives up on a long chain, which realpath would walk.
                os.path.realpath(path, strict=True)
            return not Path(os.path.realpath(path)).is_relative_to(self._path)
        except OSError:
            return True

    @contextmanager
    def _folder(self, parts: Parts) -> Iterator[int]:
        folder = os.dup(self._root)
        try:
            for part in parts:
                outer, folder = folder, _open(part, folder)
                os.close(outer)
            yield folder
        finally:
            os.close(folder)

    @contextmanager
    def _or_left_out(self, name: str) -> Iterator[None]:
        try:
            yield
            return
        except _LeftOut as error:
            reason = str(error)
        except OSError as error:
            if error.errno not in _REASONS:
                raise
            reason = _REASONS[error.errno]
        if len(self._left_out) >= MAX_LEFT_OUT:
            name, reason = "...", "more were left out"
        # The name may not be UTF-8, and a caller will print it.
        self._left_out[os.fsencode(name).decode(errors="backslashreplace")] = reason


def _folder_mode(entry: TarInfo) -> int:
    return entry.mode & MODE_BITS | 0o700  # Or it could be filled only once.


def _parts(name: str) -> Parts:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or ".." in parts or not parts:
        raise _LeftOut("its path leads outside the folder")
    if len(parts) > MAX_DEPTH:
        raise _LeftOut(f"it lies more than {MAX_DEPTH} folders deep")
    return parts


def _climbs_out(depth: int, to: str) -> bool:
    """Judges a link by its text alone. After a name, which may become a link, `..` is not safe."""
    parts = [part for part in to.split("/") if part not in ("", ".")]
    ups = parts.count("..")
    return not to or to.startswith("/") or ups > depth or ".." in parts[ups:]


def _open(path: str | Path, parent: int | None) -> int:
    """Opens a folder. Only the caller's own path, which has no `parent`, may be a link."""
    flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
    return os.open(path, flags, dir_fd=parent)


@contextmanager
def _opened(path: str | Path, parent: int | None = None) -> Iterator[int]:
    folder = _open(path, parent)
    try:
        yield folder
    finally:
        os.close(folder)


def _write(parent: int, name: str, entry: TarInfo, content: Iterable[bytes]) -> int:
    """Writes a file whole or not at all, and gives its inode."""
    inode, mode = 0, entry.mode & MODE_BITS

    def make(new: str) -> None:
        nonlocal inode
        with open(new, "xb", opener=partial(os.open, mode=mode, dir_fd=parent)) as file:
            file.writelines(content)
            file.flush()
            _set_time(file.fileno(), entry.mtime)
            inode = os.fstat(file.fileno()).st_ino

    _replace(parent, name, make)
    return inode


def _replace(parent: int, name: str, make: Callable[[str], object]) -> None:
    new = f".goldcage-{secrets.token_hex(8)}"
    try:
        make(new)
        os.rename(new, name, src_dir_fd=parent, dst_dir_fd=parent)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(new, dir_fd=parent)


def _set_time(fd: int, mtime: float) -> None:
    seconds = min(max(mtime, 0), 1 << 33)
    os.utime(fd, (seconds, seconds))
