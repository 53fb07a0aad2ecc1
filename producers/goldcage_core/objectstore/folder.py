"""A store in a folder that every host mounts."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from goldcage_core.errands import progress
from goldcage_core.errors import ConfigError, Unavailable
from goldcage_core.objectstore.base import CHUNK, LAYOUT, Listed, Missing, ObjectStore, Room, T

STEP = 1 << 18
"""Bytes that are read or written between two signs of progress."""
SYNC_EVERY = 16 << 20
"""Bytes. A large file is flushed as it goes, or its last flush would look like a hung mount."""
KEPT_FREE = 1 << 30
"""Bytes of its disk that jobs leave for whatever else is there, or a tenth if that is less."""
SYNC_SECONDS = 10.0
"""What is allowed besides for work that can give no sign of progress."""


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
        draft = target.with_name(f".{secrets.token_hex(8)}")

        def start() -> None:
            self._make(target.parent)
            os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600))

        def write(data: bytes, at: int) -> None:
            # Each try opens the draft anew, as one that was left may wake after its caller.
            with open(os.open(draft, os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as file:
                rest = memoryview(data)
                while rest:
                    done = os.pwrite(file.fileno(), rest[:STEP], at)
                    if at // SYNC_EVERY != (at + done) // SYNC_EVERY:
                        os.fsync(file.fileno())
                    rest, at = rest[done:], at + done
                    progress()

        def seal() -> None:
            sync(draft)
            self._take_after_top(draft, 0o666)

        def complete() -> None:
            try:
                (os.replace if replace else os.link)(draft, target)
            except FileExistsError:
                pass
            except FileNotFoundError:  # An earlier try may have got this far.
                target.stat()
            progress()
            sync(target.parent)
            draft.unlink(missing_ok=True)

        try:
            self._do(start, key, slow=SYNC_SECONDS)
            size = 0
            for data in content:
                flushes = size // SYNC_EVERY != (size + len(data)) // SYNC_EVERY
                self._do(partial(write, data, size), key, slow=flushes * SYNC_SECONDS)
                size += len(data)
            self._do(seal, key, slow=SYNC_SECONDS)
            self._do(complete, key, slow=SYNC_SECONDS)
        except BaseException:
            self.source.tidy(draft.unlink, key)
            raise

    def get(self, key: str, span: range | None = None) -> Iterator[bytes]:
        offset, end = (span.start, span.stop) if span is not None else (0, sys.maxsize)

        def read(at: int) -> bytes:
            # Opened for each piece, as a handle does not outlive a mount's outage.
            with (self._root / key).open("rb", buffering=0) as file:
                steps = []
                for start in range(at, min(at + CHUNK, end), STEP):
                    steps.append(os.pread(file.fileno(), min(STEP, end - start), start))
                    progress()
                    if len(steps[-1]) < STEP:
                        break
                return b"".join(steps)

        while offset < end and (data := self._do(partial(read, offset), key)):
            offset += len(data)
            yield data

    def list(self, folder: str) -> Iterator[Listed]:
        def entries() -> Iterable[tuple[str, bool, os.stat_result]]:
            shown = []
            with os.scandir(self._root / folder) as found:
                for each in found:
                    progress()
                    if not each.name.startswith("."):
                        with suppress(FileNotFoundError):  # It went meanwhile; the rest did not.
                            shown.append((each.name, each.is_dir(), each.stat()))
            return sorted(shown)

        with suppress(Missing):
            for name, is_folder, info in self._do(entries, folder):
                if is_folder:
                    yield from self.list(f"{folder}{name}/")
                else:
                    yield Listed(folder + name, f"{info.st_ino}-{info.st_mtime_ns}")

    def remove(self, folder: str) -> None:
        # Another remover may get to a file first.
        while self._do(lambda: self._top.stat() and (self._root / folder).exists(), folder):
            with suppress(Missing):
                self._do(partial(shutil.rmtree, self._root / folder), folder, slow=SYNC_SECONDS)

    def room(self) -> Room:
        total, _, free = self._do(partial(shutil.disk_usage, self._top), "")
        kept = min(total // 10, KEPT_FREE)
        return Room(total - kept, max(0, free - kept))

    def _make(self, folder: Path) -> None:
        if folder != self._top and not folder.is_dir():
            self._make(folder.parent)
            with suppress(FileExistsError):
                folder.mkdir(0o700)
                self._take_after_top(folder, 0o3777)
                sync(folder.parent)

    def _take_after_top(self, path: Path, bits: int) -> None:
        top = self._top.stat()
        with suppress(PermissionError):
            os.chown(path, top.st_uid if os.geteuid() == 0 else -1, top.st_gid)
        path.chmod(top.st_mode & bits)

    def _do(self, work: Callable[[], T], key: str, slow: float = 0) -> T:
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

        return self._request(once, key, slow)


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
