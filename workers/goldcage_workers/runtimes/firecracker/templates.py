"""The templates that this host's workers share, which are booted VMs, one for each blueprint."""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from goldcage_workers.runtimes.firecracker.disks import filled_blocks
from goldcage_workers.runtimes.firecracker.image_files import FILES
from goldcage_workers.runtimes.firecracker.locks import locked

MANIFEST_VERSION = 1
log = logging.getLogger(__name__)


class Templates:
    """A bounded cache of templates on disk.

    Removing a template never harms a running VM, whose jail has its own links to the files.
    """

    def __init__(self, folder: Path, limit: int, patience: float) -> None:
        self._folder = folder
        self._limit = limit
        self._patience = patience
        self._verified: dict[Path, object] = {}

    def get(self, key: str, build: Callable[[Path], None]) -> Path:
        """Returns a sound template's folder.

        If there is none, `build` puts FILES into an empty one.
        """
        folder = self._folder / key
        if not self._unchanged(folder):
            self._folder.mkdir(exist_ok=True)
            with locked(folder.with_suffix(".lock"), self._patience):
                if not self._unchanged(folder) and not self._verify(folder):
                    self._build(folder, build)
            self.tidy()
        os.utime(folder)
        return folder

    def discard(self, folder: Path) -> None:
        """Marks a template as unsound, so that the next `get` builds it again."""
        (folder / "manifest.json").unlink(missing_ok=True)

    def tidy(self) -> None:
        """Removes the unfinished and those past the limit, unless a worker is at work on them."""
        used = {}
        for lock in self._folder.glob("*.lock"):
            folder = lock.with_suffix("")
            try:
                whole = (folder / "manifest.json").exists()
                used[folder] = folder.stat().st_mtime_ns if whole else 0
            except FileNotFoundError:
                used[folder] = 0
        for rank, folder in enumerate(sorted(used, key=lambda folder: -used[folder])):
            if rank < self._limit and used[folder]:
                continue
            with suppress(TimeoutError), locked(folder.with_suffix(".lock"), 0):
                if used[folder] or not (folder / "manifest.json").exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.with_suffix(".lock").unlink()
                    self._verified.pop(folder, None)

    def _unchanged(self, folder: Path) -> bool:
        """Reading every byte is slow, so a process does it again only if a file was touched."""
        stamp = _stamp(folder)
        return stamp is not None and self._verified.get(folder) == stamp

    def _verify(self, folder: Path) -> bool:
        if (stamp := _stamp(folder)) is not None:
            with suppress(OSError, ValueError):
                if json.loads((folder / "manifest.json").read_bytes()) == _manifest(folder):
                    self._verified[folder] = stamp
                    return True
        if folder.exists():
            log.warning("template %s is damaged or unfinished; taking it again", folder.name)
        return False

    def _build(self, folder: Path, build: Callable[[Path], None]) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            build(folder)
            for name in FILES:
                (folder / name).chmod(0o444)
            # Written last. Should a power cut lose data under it, the checksums tell.
            (folder / "manifest.json").write_text(json.dumps(_manifest(folder)))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._verified[folder] = _stamp(folder)


def _stamp(folder: Path) -> object:
    try:
        found = [(folder / name).stat() for name in (*FILES, "manifest.json")]
    except OSError:
        return None
    return [(info.st_ino, info.st_size, info.st_mtime_ns) for info in found]


def _manifest(folder: Path) -> dict[str, object]:
    """Firecracker checks only the state file, and would resume a guest with damaged memory."""
    manifest: dict[str, object] = {"version": MANIFEST_VERSION}
    for name in FILES:
        checksum = 0
        for offset, block in filled_blocks(folder / name):
            checksum = zlib.crc32(block, zlib.crc32(offset.to_bytes(8), checksum))
        manifest[name] = {"bytes": (folder / name).stat().st_size, "crc32": checksum}
    return manifest
