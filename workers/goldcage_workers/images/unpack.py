"""Unpacks a tar archive of a root file system, which may be hostile.

The standard library's filters refuse absolute links, which every root file system has. Here a
link is kept as it is, and is followed only as the image would follow it.
"""

import os
import shutil
import tarfile
from pathlib import Path
from typing import IO

from goldcage_core.errors import HostError
from goldcage_core.explain import quote
from goldcage_workers.images.files import discard, inside

MAX_BYTES = 64 << 30
MAX_ENTRIES = 2_000_000
MAX_DEPTH = 128
KEEP_FREE = 256 << 20
"""Bytes of the disk that an image may not take, as workers may be using it."""


def unpack(stream: IO[bytes], root: Path, *, as_built: bool = False) -> None:
    """Makes `root` from the archive, leaving out devices and pipes.

    Root owns every file and anyone may read it. So an action can use all of the image, whichever
    user it was made for; no user of the host can change it; and nothing is setuid.
    With `as_built`, owners and modes are kept instead, though still nothing is setuid.
    """
    root.mkdir()
    root.chmod(0o755)
    room = min(MAX_BYTES, shutil.disk_usage(root).free - KEEP_FREE)
    size, name = 0, ""
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=1 << 16) as archive:
            for count, entry in enumerate(iter(archive.next, None), 1):
                # Or it would remember every entry.
                vars(archive)["members"].clear()
                name = entry.name
                size += max(entry.size, 0) + 4096
                if count > MAX_ENTRIES:
                    raise HostError(f"the image has over {MAX_ENTRIES:,} files; make it smaller")
                if size > MAX_BYTES:
                    raise HostError(f"the image is over {MAX_BYTES >> 30} GiB; make it smaller")
                if size > room:
                    raise HostError(f"the image does not fit on the disk of {root}; free some")
                _place(archive, entry, root)
                if as_built:
                    _restore(entry, root)
    except (tarfile.TarError, OSError, ValueError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise HostError(f"cannot unpack the image at {quote(name)}: {reason}") from None


def _place(archive: tarfile.TarFile, entry: tarfile.TarInfo, root: Path) -> None:
    if entry.isdev() or (path := _path(root, entry.name)) == root:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if entry.isdir():
        if path.is_symlink() or not path.is_dir():
            discard(path)
            path.mkdir()
        return
    discard(path)
    if entry.issym():
        path.symlink_to(entry.linkname)
    elif entry.islnk():
        os.link(_path(root, entry.linkname), path, follow_symlinks=False)
    elif content := archive.extractfile(entry):
        with path.open("xb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if entry.mode & 0o111 else 0o644)
        # Python's bytecode is checked against its source's time.
        os.utime(path, (entry.mtime, entry.mtime))


def _restore(entry: tarfile.TarInfo, root: Path) -> None:
    if entry.isdev() or entry.islnk() or (path := _path(root, entry.name)) == root:
        return
    os.chown(path, entry.uid, entry.gid, follow_symlinks=False)
    if not path.is_symlink():
        path.chmod(entry.mode & (0o3777 if entry.isdir() else 0o777))


def _path(root: Path, name: str) -> Path:
    """Where an entry goes. Every link on the way is resolved, so the host follows none."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError("its path leads out of the image")
    if not parts:
        return root
    path = inside(root, "/".join(parts[:-1])) / parts[-1]
    if len(path.parts) - len(root.parts) > MAX_DEPTH:
        raise ValueError(f"it lies more than {MAX_DEPTH} folders deep")
    return path
