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
from goldcage_workers.images.files import ENTRY_BYTES, discard, give, inside, make_folder

MAX_BYTES = 64 << 30
MAX_ENTRIES = 2_000_000
MAX_DEPTH = 128
KEEP_FREE = 256 << 20
"""Bytes of the disk that an image may not take, as workers may be using it."""


def unpack(stream: IO[bytes], root: Path) -> None:
    """Makes `root` from the archive, leaving out devices and pipes.

    Owners and modes are kept, but no file is setuid or setgid. So `root` must lie where no other
    user of the host can reach it, as in the image store's staging folder.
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
                size += max(entry.size, 0) + ENTRY_BYTES
                if count > MAX_ENTRIES:
                    raise HostError(f"the image has over {MAX_ENTRIES:,} files; make it smaller")
                if size > MAX_BYTES:
                    raise HostError(f"the image is over {MAX_BYTES >> 30} GiB; make it smaller")
                if size > room:
                    raise HostError(f"the image does not fit on the disk of {root}; free some")
                place(archive, entry, root)
    except (tarfile.TarError, OSError, ValueError, OverflowError) as error:
        reason = getattr(error, "strerror", None) or error
        raise HostError(f"cannot unpack the image at {quote(name)}: {reason}") from None


def place(archive: tarfile.TarFile, entry: tarfile.TarInfo, root: Path) -> None:
    """Puts one entry under `root`, in place of what is there."""
    if entry.isdev() or (path := _path(root, entry.name)) == root:
        return
    _make_parents(path)
    if entry.isdir():
        make_folder(path)
    else:
        discard(path)
        if entry.islnk():
            os.link(_path(root, entry.linkname), path, follow_symlinks=False)
            return
        if entry.issym():
            path.symlink_to(entry.linkname)
        elif content := archive.extractfile(entry):
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
            # Python's bytecode is checked against its source's time.
            os.utime(path, (entry.mtime, entry.mtime))
    give(path, entry.uid, entry.gid)
    if not entry.issym():
        path.chmod(entry.mode & (0o3777 if entry.isdir() else 0o777))


def _make_parents(path: Path) -> None:
    """Makes the folders that the archive does not list, whatever the umask."""
    if not path.parent.is_dir():
        _make_parents(path.parent)
        path.parent.mkdir()
        path.parent.chmod(0o755)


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
