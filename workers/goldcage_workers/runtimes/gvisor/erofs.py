"""Packs an image into one EROFS file, which gVisor reads by itself.

That is faster than having a gofer serve the image's folder from the host.
"""

import fcntl
import logging
import os
import shutil
import subprocess
from pathlib import Path

from goldcage_workers.images.store import Image

_log = logging.getLogger(__name__)

_ROOM_TO_PACK = 512 << 20


def tool() -> str | None:
    return shutil.which("mkfs.erofs", path=f"{os.environ.get('PATH', '')}:/usr/bin:/usr/sbin")


def packed(image: Image) -> Path | None:
    """Returns the image's EROFS file, made on first use, or None if it cannot be made here."""
    path = image.rootfs.with_name("rootfs-v1.erofs")
    if path.exists():
        return path
    # A try that cannot fit would fill the disk under other sandboxes, at every start.
    if not (mkfs := tool()) or shutil.disk_usage(path.parent).free < _ROOM_TO_PACK:
        return None
    try:
        _pack(mkfs, image.rootfs, path)
    except (OSError, subprocess.CalledProcessError) as error:
        _log.warning("image %s cannot be packed, so sandboxes start slower: %s", image.name, error)
        return None
    return path


def _pack(mkfs: str, rootfs: Path, path: Path) -> None:
    unfinished = path.with_suffix(".part")
    lock = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if path.exists():
            return
        try:
            # gVisor cannot map inline data, nor read extended attributes.
            command = [mkfs, "--quiet", "-Enoinline_data", "-x-1", str(unfinished), str(rootfs)]
            # It shares the lock, so that an orphan cannot write under the next builder.
            subprocess.run(command, check=True, capture_output=True, env={}, pass_fds=[lock])
            with open(unfinished, "rb") as file:
                os.fsync(file.fileno())
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)
    finally:
        os.close(lock)
