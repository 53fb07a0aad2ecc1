"""The board: one file in which a host's worker processes post what each has promised.

Each process locks one page of it for as long as it lives, and writes no other. Nobody waits for
a lock, so a frozen process holds up none of its peers. To take from a common budget, a process
posts what it wants and only then reads the rest. Of two that do so at once, at least one sees
the other.
"""

import fcntl
import json
import math
import os
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from goldcage_core.errors import HostError
from goldcage_workers.runtimes.host.locked import locked

PAGE = 4096
LOOK_FOR_THE_DEAD = 0.25
"""Seconds for which a dead process's post may still count."""

Post = dict[str, Any]
_HEAD = struct.Struct("<IH")
"""The checksum and the length of the JSON that follows."""
_BLANK = bytes(_HEAD.size)
_REREADS = 50


class Board:
    """One process's view of the board. Until it has joined one, it has no peers."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._file: int | None = None
        self._place = 0
        self._own: Post = {}
        self._posted = False
        self._seen: dict[int, tuple[bytes, Post]] = {}
        self._looked_at = -math.inf

    @contextmanager
    def joined(self, path: Path) -> Iterator[None]:
        """Takes a page of the board at `path`. The last process to leave removes the file."""
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with locked(path.parent), self._lock:
                _remove_deserted(path.parent)
                self._file = file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
                self._place, self._posted = 0, False
                while not _lock_page(file, self._place):
                    self._place += 1
        except OSError as error:
            raise HostError(
                f"cannot write in {path.parent} ({error.strerror}); make it writable, with room"
            ) from None
        self.post()
        try:
            yield
        finally:
            with self._lock:
                self._file, self._seen = None, {}
                with suppress(OSError):
                    os.pwrite(file, _BLANK, self._place * PAGE)
                os.close(file)
            with suppress(OSError), locked(path.parent):
                _remove_deserted(path.parent)

    def post(self, **figures: object) -> bool:
        """Changes these figures of this process's post, and says whether its peers can see them."""
        with self._lock:
            if self._posted and figures.items() <= self._own.items():
                return True
            self._own |= figures
            if self._file is None:
                return True
            text = json.dumps(self._own, separators=(",", ":")).encode()
            page = _HEAD.pack(zlib.crc32(text), len(text)) + text
            self._posted = False
            with suppress(OSError):  # The disk is full.
                if len(page) <= PAGE:
                    self._posted = os.pwrite(self._file, page, self._place * PAGE) == len(page)
            return self._posted

    def peers(self) -> list[Post]:
        """Reads the posts of the host's other living processes."""
        with self._lock:
            if self._file is None:
                return []
            for _ in range(_REREADS):
                if self._read(self._file):
                    break
                time.sleep(0.001)  # A page was read as it was written.
            return [post for _, post in self._seen.values()]

    def _read(self, file: int) -> bool:
        size = (max(self._place, *self._seen, 0) + 2) * PAGE
        while len(pages := os.pread(file, size, 0)) == size:
            size *= 2
        if look := time.monotonic() - self._looked_at >= LOOK_FOR_THE_DEAD:
            self._looked_at = time.monotonic()
        whole = True
        for place, start in enumerate(range(0, len(pages) - _HEAD.size + 1, PAGE)):
            checksum, length = _HEAD.unpack_from(pages, start)
            text = pages[start + _HEAD.size : start + _HEAD.size + length]
            gone = place == self._place or not length
            if gone or ((look or place not in self._seen) and _clear_if_dead(file, place)):
                self._seen.pop(place, None)
            elif zlib.crc32(text) != checksum:
                whole = False
            elif place not in self._seen or self._seen[place][0] != text:
                self._seen[place] = text, json.loads(text)
        return whole


board = Board()
"""This process's own, which its worker joins."""


class Budget:
    """Something that the host's processes take parts of for a while, such as bytes to lend."""

    def __init__(self, name: str, on: Board = board) -> None:
        self._name, self._board = name, on
        self._lock = threading.Lock()
        self._taken = 0

    @contextmanager
    def take(self, most: int, granted: Callable[[int], int]) -> Iterator[int]:
        """Takes up to `most`: as much as is `granted`, given what is taken on the whole host."""
        with self._lock:
            seen = self._board.post(**{self._name: self._taken + most})
            taken = self._taken + sum(peer.get(self._name, 0) for peer in self._board.peers())
            part = max(0, min(most, granted(taken))) if seen else 0
            self._add(part)
        try:
            yield part
        finally:
            with self._lock:
                self._add(-part)

    def _add(self, part: int) -> None:
        self._taken += part
        self._board.post(**{self._name: self._taken})


def _lock_page(file: int, place: int, kind: int = fcntl.F_WRLCK, pages: int = 1) -> bool:
    """Tries for the lock of so many pages, where none means all."""
    request = struct.pack("hhqqi4x", kind, os.SEEK_SET, place * PAGE, pages * PAGE, 0)
    try:
        fcntl.fcntl(file, fcntl.F_OFD_SETLK, request)
    except BlockingIOError:
        return False
    return True


def _clear_if_dead(file: int, place: int) -> bool:
    if not _lock_page(file, place):
        return False
    with suppress(OSError):
        os.pwrite(file, _BLANK, place * PAGE)
    return _lock_page(file, place, fcntl.F_UNLCK)


def _remove_deserted(folder: Path) -> None:
    for path in folder.iterdir():
        with suppress(OSError), path.open("r+b") as file:
            if _lock_page(file.fileno(), 0, pages=0):
                path.unlink()
