"""Writes the layer of a COPY, an ADD or a WORKDIR, from trees on the host that nothing runs in."""

import hashlib
import io
import os
import posixpath
import stat
import tarfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from goldcage_core.dockerfile import patterns
from goldcage_core.explain import quote
from goldcage_workers.builds.archives import PIECE
from goldcage_workers.builds.owners import ROOT, Owner
from goldcage_workers.builds.workspace import Workspace
from goldcage_workers.images.files import ENTRY_BYTES, inside, trace

MAX_MATCHES = 50_000


@dataclass(frozen=True)
class Found:
    """A file or a folder that a step names, with the links to it followed."""

    name: str
    path: Path


def find(root: Path, pattern: str, workspace: Workspace) -> list[Found]:
    """Gives what a source's path or wildcard means in the tree at `root`, which it cannot leave."""
    names = [""]
    for part in filter(None, posixpath.normpath(f"/{pattern}").split("/")):
        ahead = []
        for name in names:
            workspace.take(0)
            if not patterns.is_glob(part):
                ahead.append(f"{name}/{part}")
            elif (folder := inside(root, name)).is_dir():
                held = sorted(os.listdir(folder))
                fitting = [each for each in held if each == part or patterns.matches(each, part)]
                ahead += [f"{name}/{each}" for each in fitting]
                if len(ahead) > MAX_MATCHES:  # Links can make them countless.
                    raise ValueError(f"a wildcard has over {MAX_MATCHES:,} matches; copy a folder")
        names = ahead
    found = (Found(posixpath.basename(name), inside(root, name)) for name in names)
    return [each for each in found if each.path.exists()]


class LayerWriter:
    """A new layer for the tree at `root`. Its `digest` covers all that it holds but times.

    With no `owner` or `mode`, each file keeps its own.
    """

    def __init__(
        self, root: Path, workspace: Workspace, owner: Owner | None, mode: int | None = None
    ) -> None:
        self.path = workspace.new("layer")
        self._root, self._workspace = root, workspace
        self._owner, self._mode = owner, mode
        self._archive = tarfile.TarFile(self.path, "x", format=tarfile.GNU_FORMAT)
        self._hash = hashlib.sha256()
        self._made: set[str] = set()
        self._first_names: dict[int, str] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._archive.close()

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def folder(self, path: str) -> str:
        """Makes what is missing of a folder, and gives its path with no link in it."""
        real, here = trace(self._root, path)[0].rstrip("/"), ""
        for part in real.split("/")[1:]:
            here += f"/{part}"
            if here not in self._made and not self._has_folder(here):
                self._add(self._entry(here, tarfile.DIRTYPE, 0o755))
                self._made.add(here)
        return real

    def text(self, path: str, content: bytes, mode: int = 0o644) -> None:
        entry = self._entry(self._for_file(path), tarfile.REGTYPE, mode)
        entry.mode, entry.size = mode if self._mode is None else self._mode, len(content)
        self._add(entry, io.BytesIO(content))

    def file(self, path: str, source: Path) -> None:
        self._copy(self._for_file(path), source)

    def tree(self, path: str, source: Path) -> None:
        """Merges what is in `source` into a folder."""
        self._merge(self.folder(path), source)

    def _merge(self, folder: str, source: Path) -> None:
        for name in sorted(os.listdir(source)):
            path, inner = f"{folder}/{name}", source / name
            if inner.is_symlink() or not inner.is_dir():
                self._copy(path, inner)
            elif os.path.islink(f"{self._root}{path}"):  # Such as /bin, which must stay a link.
                self.tree(path, inner)
            else:
                self._has_folder(path)
                self._copy(path, inner)
                self._merge(path, inner)

    def _has_folder(self, path: str) -> bool:
        if os.path.isfile(f"{self._root}{path}"):
            raise ValueError(f"{quote(path)} is a file, not a folder; remove it in a RUN first")
        return os.path.isdir(f"{self._root}{path}")

    def _for_file(self, path: str) -> str:
        above, name = posixpath.split(path)
        return f"{self.folder(above)}/{name}"

    def _copy(self, path: str, source: Path) -> None:
        info = source.lstat()
        mode = stat.S_IMODE(info.st_mode) if self._mode is None else self._mode
        entry = self._entry(path, tarfile.REGTYPE, mode)
        entry.uid, entry.gid = self._owner or (info.st_uid, info.st_gid)
        entry.mtime = int(info.st_mtime)
        there = f"{self._root}{path}"
        if stat.S_ISDIR(info.st_mode):
            entry.type = tarfile.DIRTYPE
        elif not os.path.islink(there) and os.path.isdir(there):
            raise ValueError(f"{quote(path)} is a folder, not a file; remove it in a RUN first")
        elif stat.S_ISLNK(info.st_mode):
            entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(source)
        elif not stat.S_ISREG(info.st_mode):
            return
        elif info.st_nlink > 1 and self._first_names.setdefault(info.st_ino, path) != path:
            entry.type, entry.linkname = tarfile.LNKTYPE, self._first_names[info.st_ino][1:]
        else:
            entry.size = info.st_size
            with source.open("rb") as content:
                self._add(entry, content)
            return
        self._add(entry)

    def _entry(self, path: str, kind: bytes, mode: int) -> tarfile.TarInfo:
        entry = tarfile.TarInfo(path[1:])
        entry.type, entry.mode, entry.mtime = kind, mode, int(time.time())
        entry.uid, entry.gid = self._owner or ROOT
        return entry

    def _add(self, entry: tarfile.TarInfo, content: IO[bytes] | None = None) -> None:
        self._workspace.take(entry.size + ENTRY_BYTES)
        self._hash.update(repr({**entry.get_info(), "mtime": 0}).encode())
        if content:
            while data := content.read(PIECE):
                self._workspace.take(0)
                self._hash.update(data)
            content.seek(0)
        self._archive.addfile(entry, content)
        vars(self._archive)["members"].clear()  # Or it would remember every entry.
