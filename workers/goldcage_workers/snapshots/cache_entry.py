"""One snapshot's folder in the cache, which any of the host's worker processes may fill and read.

Its users hold a shared lock on the folder, and whoever fills it holds the lock of `files`. The
file `state` says what is there, and is replaced whole after each filling. Its time is that of the
last use, or 0 once the snapshot is unwanted.
"""

import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from goldcage_core.patience import check
from goldcage_workers.runtimes.host.locked import locked

_STATE = "state"
_LOOK_AGAIN = 0.01


class Facts(NamedTuple):
    """What the cache knows of an entry."""

    used_at: int = 0
    filling: str = ""
    """Differs after each filling, and is empty before the first."""
    size: int = 0
    ready: bool = False
    """Whether a sandbox can be restored from it without a fetch."""


class Entry:
    """The operations on one entry's folder."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, folder / "files"

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Makes it if it is not there, and keeps it from being removed."""
        while True:
            with ExitStack() as stack:
                self.folder.mkdir(exist_ok=True)
                try:
                    descriptor = stack.enter_context(locked(self.folder, fcntl.LOCK_SH))
                    if not self._is_at(descriptor):
                        continue
                except FileNotFoundError:  # It was removed meanwhile.
                    continue
                self.files.mkdir(exist_ok=True)
                self.mark(time.time_ns())
                yield
                return

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Waits until no other thread or process fills it."""
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(locked(self.files, fcntl.LOCK_EX | fcntl.LOCK_NB))
                    break
                except BlockingIOError:
                    check()
                    time.sleep(_LOOK_AGAIN)
            yield

    def move_if_idle(self, target: Path) -> bool:
        """Takes it out of the cache in one step, and says whether it is out."""
        try:
            with locked(self.folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as descriptor:
                if self._is_at(descriptor):
                    self.folder.rename(target)
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass  # A peer has taken it.
        return True

    def mark(self, used_at: int) -> None:
        with suppress(FileNotFoundError):
            os.utime(self.folder / _STATE, ns=(used_at, used_at))

    def facts(self) -> Facts:
        try:
            with open(self.folder / _STATE, "rb") as file:
                return Facts(os.fstat(file.fileno()).st_mtime_ns, *json.loads(file.readline()))
        except FileNotFoundError:
            return Facts()

    def read(self) -> bytes:
        """Gives the `content` that was last written."""
        with open(self.folder / _STATE, "rb") as file:
            file.readline()
            return file.read()

    def write(self, content: bytes, size: int, ready: bool) -> None:
        facts = Facts(time.time_ns(), secrets.token_hex(8), size + len(content), ready)
        with open(new := self.folder / f"{_STATE}.new", "wb") as file:
            file.writelines((json.dumps(facts[1:]).encode(), b"\n", content))
        os.utime(new, ns=(facts.used_at, facts.used_at))
        new.replace(self.folder / _STATE)

    def _is_at(self, descriptor: int) -> bool:
        return os.path.samestat(os.fstat(descriptor), self.folder.stat())
