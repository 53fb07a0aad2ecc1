"""Packs a build's context: a folder, less what its .dockerignore leaves out."""

import os
import stat
import tarfile
from collections.abc import Iterator
from pathlib import Path

from goldcage_core.config import text_files
from goldcage_core.dockerfile.patterns import Ignored
from goldcage_core.errors import ConfigError, InvalidAction

MAX_DEPTH = 100


def pack(folder: Path, target: Path, dockerfile: Path) -> None:
    """Writes a tar of `folder` to `target`. Modes, times and links are kept, and root owns all.

    As in Docker, `NAME.dockerignore` beside the Dockerfile replaces the folder's `.dockerignore`.
    """
    try:
        ignored = _rules(Path(f"{dockerfile}.dockerignore"), folder / ".dockerignore")
        with tarfile.open(target, "w") as archive:
            itself = target.stat()
            for parts, info in _kept(folder, (), ignored):
                if not os.path.samestat(info, itself):
                    _add(archive, folder.joinpath(*parts), "/".join(parts), info)
    except OSError as error:
        problem = f"cannot pack {error.filename or folder}: {error.strerror or error}"
        raise InvalidAction(problem, field="context") from None


def _rules(*places: Path) -> Ignored:
    path = next(filter(Path.is_file, places), None)
    try:
        return Ignored(text_files.as_text(text_files.read_bytes(path)) if path else "")
    except ConfigError as error:
        raise InvalidAction(str(error), field="context") from None
    except UnicodeError:
        raise InvalidAction(f"{path} is not text; save it as UTF-8", field="context") from None


def _kept(
    top: Path, above: tuple[str, ...], ignored: Ignored
) -> Iterator[tuple[tuple[str, ...], os.stat_result]]:
    folder = top.joinpath(*above)
    if len(above) > MAX_DEPTH:
        problem = f"{above[0]} is over {MAX_DEPTH} folders deep; name it in .dockerignore"
        raise InvalidAction(problem, field="context")
    for name in sorted(os.listdir(folder)):
        parts = (*above, name)
        excluded = ignored.excludes(parts)
        if excluded and not ignored.may_keep_some_of(parts):
            continue
        info = os.lstat(folder / name)
        if not excluded:
            yield parts, info
        if stat.S_ISDIR(info.st_mode):
            for inner in _kept(top, parts, ignored):
                if excluded:  # An exception brings back the folders above it.
                    excluded = False
                    yield parts, info
                yield inner


def _add(archive: tarfile.TarFile, path: Path, name: str, info: os.stat_result) -> None:
    entry = tarfile.TarInfo(name)
    entry.mode, entry.mtime = stat.S_IMODE(info.st_mode), int(info.st_mtime)
    if stat.S_ISREG(info.st_mode):
        entry.size = info.st_size
        with path.open("rb") as file:
            archive.addfile(entry, file)
    elif stat.S_ISLNK(info.st_mode):
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
        archive.addfile(entry)
    elif stat.S_ISDIR(info.st_mode):
        entry.type = tarfile.DIRTYPE
        archive.addfile(entry)
    vars(archive)["members"].clear()  # Or it would remember every entry.
