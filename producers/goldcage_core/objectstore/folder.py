"""A store in a folder that every host mounts."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from goldcage_core.errors import ConfigError, Unavailable
from goldcage_core.objectstore.base import CHUNK, LAYOUT, Listed, Missing, ObjectStore, T


class FolderStore(ObjectStore):
    """A store in a shared folder.

    What it makes takes after the top folder's owner and mode, so root and users can share it.

    It never makes the top folder: one that is absent is a mount that is away.
    """

    def __init__(self, top: Path, seconds: float) -> None:
        super().__init__(str(top), seconds)
        self._top, self._root = top, top / LAYOUT

    def put(self, key: str, content: Iterable[bytes], *, replace: bool = False) -> None:
        target = self._root / key

        def start() -> tuple[int, str]:
            self._make(target.parent)
            return tempfile.mkstemp(dir=target.parent, prefix=".")

        def write(data: bytes, at: int) -> None:
            rest = memoryview(data)
            while rest:
                rest = rest[os.pwrite(descriptor, rest, at + len(data) - len(rest)) :]

        def complete() -> None:
            self._take_after_top(Path(draft), 0o666)
            os.fsync(descriptor)
            if replace:
                os.replace(draft, target)
            else:
                with suppress(FileExistsError):
                    os.link(draft, target)
            sync_folder(target.parent)

        descriptor, draft = self._do(start)
        try:
            size = 0
            for data in content:
                self._do(partial(write, data, size))
                size += len(data)
            self._do(complete)
        finally:
            with suppress(OSError):
                os.close(descriptor)
            with suppress(OSError):
                os.unlink(draft)

    def get(self, key: str) -> Iterator[bytes]:
        def read(at: int) -> bytes:
            # Opened for each piece, as a handle does not outlive a mount's outage.
            with (self._root / key).open("rb", buffering=0) as file:
                return os.pread(file.fileno(), CHUNK, at)

        offset = 0
        while data := self._do(partial(read, offset)):
            offset += len(data)
            yield data

    def list(self, folder: str) -> Iterator[Listed]:
        def entries() -> Iterable[tuple[str, bool, os.stat_result]]:
            with os.scandir(self._root / folder) as found:
                shown = (each for each in found if not each.name.startswith("."))
                return sorted((each.name, each.is_dir(), each.stat()) for each in shown)

        with suppress(Missing):
            for name, is_folder, info in self._do(entries):
                if is_folder:
                    yield from self.list(f"{folder}{name}/")
                else:
                    yield Listed(folder + name, f"{info.st_ino}-{info.st_mtime_ns}")

    def remove(self, folder: str) -> None:
        # Another remover may get to a file first.
        while self._do(lambda: self._top.stat() and (self._root / folder).exists()):
            with suppress(Missing):
                self._do(partial(shutil.rmtree, self._root / folder))

    def _make(self, folder: Path) -> None:
        if folder != self._top and not folder.is_dir():
            self._make(folder.parent)
            with suppress(FileExistsError):
                folder.mkdir(0o700)
                self._take_after_top(folder, 0o3777)
                sync_folder(folder.parent)

    def _take_after_top(self, path: Path, bits: int) -> None:
        top = self._top.stat()
        with suppress(PermissionError):
            os.chown(path, top.st_uid if os.geteuid() == 0 else -1, top.st_gid)
        path.chmod(top.st_mode & bits)

    def _do(self, work: Callable[[], T]) -> T:
        def once() -> T:
            try:
                return work()
            except PermissionError:
                raise ConfigError(
                    f"this user may not use the store {self.address}; "
                    "give the folder a group that producers and workers share, and mode 2770"
                ) from None
            except OSError as error:
                if isinstance(error, FileNotFoundError) and os.path.isdir(self._top):
                    raise self._missing() from None
                raise Unavailable(
                    f"cannot use the store {self.address} ({error.strerror}); "
                    "make or mount that folder, or correct GOLDCAGE_STORE"
                ) from None

        return self.patiently(once)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
