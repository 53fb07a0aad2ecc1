"""An image's files, as the host handles them. Its links must never lead the host out of it."""

import ctypes
import errno
import fcntl
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from goldcage_core.patience import check

USER = 1000
"""As in `guest.user`, which only Linux can import. The command line imports this anywhere."""
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ENTRY_BYTES = 4096
"""Bytes that each entry counts for besides its content, as a small one takes a whole block."""

_MAX_LINKS = 40
_REAL_FOLDERS = ("etc", "home", "var")
"""The host writes and mounts under these, so none may be a link."""
_MOUNT_POINTS = ("proc", "sys", "dev")
_AGENTS_OWN = ("run/action", "run/action.stdin", "run/goldcage")
_TEMPORARY = ("tmp", "var/tmp")
_USERS_OWN = ("work", "home/sandbox")
MOUNTED_EMPTY = (*_USERS_OWN, *_TEMPORARY)
"""Where a sandbox with no layer mounts empty folders."""
_MAX_ACCOUNTS = 16 << 20
_HAS_USER = re.compile(rb"^[^:\n]*:[^:\n]*:%d(:|$)" % USER, re.MULTILINE)
ACCOUNTS = {
    "passwd": (b"root:x:0:0::/root:/bin/sh", b"sandbox:x:1000:1000::/home/sandbox:/bin/sh"),
    "group": (b"root:x:0:", b"sandbox:x:1000:"),
}
_NETWORK = {
    "hostname": b"sandbox\n",
    "hosts": b"127.0.0.1 localhost sandbox\n::1 localhost\n",
    "resolv.conf": b"",
}


def trace(root: Path, path: str) -> tuple[str, list[str]]:
    """Returns where `path` leads when `root` is taken for /, and the links on the way.

    Both are given as the image sees them. The place need not exist.
    """
    here, links = "", list[str]()
    ahead = path.split("/")[::-1]
    while ahead:
        part = ahead.pop()
        if part == "..":
            here = here.rpartition("/")[0]
        elif part not in ("", "."):
            step = f"{here}/{part}"
            if not os.path.islink(f"{root}{step}"):
                here = step
                continue
            links.append(step)
            if len(links) > _MAX_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            target = os.readlink(f"{root}{step}")
            here = "" if target.startswith("/") else here
            ahead += target.split("/")[::-1]
    return here or "/", links


def inside(root: Path, path: str) -> Path:
    """Returns the host's path to what the image calls `path`."""
    return Path(f"{root}{trace(root, path)[0]}")


def discard(path: Path) -> None:
    """Removes whatever is there, following no link."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def give(path: Path, uid: int, gid: int) -> None:
    """Sets an owner, following no link. As with tar, only root's files get one."""
    if os.geteuid() == 0:
        os.chown(path, uid, gid, follow_symlinks=False)


def make_folder(path: Path) -> bool:
    """Puts a folder in place of anything else, a link included. Returns whether it had to."""
    if path.is_dir() and not path.is_symlink():
        return False
    path.unlink(missing_ok=True)
    path.mkdir()
    path.chmod(0o755)
    return True


def furnish(root: Path) -> None:
    """Adds what every runtime counts on: empty mount points, the user, its folders and /etc/hosts.

    What the image has in /work, /home/sandbox, /run, /tmp and /var/tmp stays.
    """
    root.chmod(0o755)
    for name in _REAL_FOLDERS:
        _real_folder(root, name)
    for name in _MOUNT_POINTS:
        discard(root / name)
        make_folder(root / name)
    make_folder(root / "run")
    give(root / "run", 0, 0)
    (root / "run").chmod(0o755)
    for name in _AGENTS_OWN:
        discard(root / name)
    for name in _TEMPORARY:
        make_folder(root / name)
        (root / name).chmod(0o1777)
    for name in _USERS_OWN:
        if make_folder(root / name):
            give(root / name, USER, USER)
    files = dict(_NETWORK)
    for name, (first, ours) in ACCOUNTS.items():
        table = first
        if (theirs := inside(root, f"/etc/{name}")).is_file():
            with theirs.open("rb") as file:
                table = file.read(_MAX_ACCOUNTS)
        if table and not table.endswith(b"\n"):
            table += b"\n"
        files[name] = table if _HAS_USER.search(table) else table + ours + b"\n"
    for name, content in files.items():
        # Made anew, as it may be a hard link into another image.
        discard(path := root / "etc" / name)
        path.write_bytes(content)
        path.chmod(0o644)


def _real_folder(root: Path, name: str) -> None:
    path, target = root / name, root
    if path.is_symlink() or not path.is_dir():
        with suppress(OSError):
            target = inside(root, name)
        discard(path)
        # The two change places, so that both names still lead to the files.
        if target.is_dir() and target not in (root, *(root / each for each in _REAL_FOLDERS)):
            target.rename(path)
            target.symlink_to(os.path.relpath(path, target.parent))
        else:
            path.mkdir()
    path.chmod(0o755)


def try_lock(file: BinaryIO) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def sync_disk_of(folder: Path) -> None:
    """Not `os.sync`, which waits for every mount of the host, a hung one included."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        if ctypes.CDLL(None, use_errno=True).syncfs(fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(folder))
    finally:
        os.close(fd)


def size_of(rootfs: Path) -> int:
    """Gives what a tree counts for in the cache."""
    size, seen = 0, set[int]()
    for folder, folders, files in os.walk(rootfs):
        check()
        size += ENTRY_BYTES * (len(folders) + len(files))
        for info in (os.lstat(os.path.join(folder, name)) for name in files):
            if info.st_ino not in seen:
                size += info.st_size
            if info.st_nlink > 1:
                seen.add(info.st_ino)
    return size
