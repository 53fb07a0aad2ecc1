"""Reads files a page at a time, and finds the pages that are stored already."""

import errno
import os
from array import array
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path

from goldcage_core.patience import check
from goldcage_workers.snapshots.manifest import PAGE, File, Pack, Runs

DIGEST = 16
"""Bytes of a page's SHA-256 that stand for it. A sandbox could aim at a faster hash."""
BLOCK = 64 * PAGE
"""Bytes that are read at a time, which stay in the processor's cache while they are hashed."""
_ZEROS = bytes(PAGE)


def opened(path: Path) -> int:
    return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)


def read_pages(descriptor: int, at: int, count: int) -> bytes:
    """Reads whole pages, with zeros past the file's end."""
    return os.pread(descriptor, count * PAGE, at * PAGE).ljust(count * PAGE, b"\0")


class PageIndex:
    """Numbers pages by their content: first those of the parent's packs, and then new ones.

    It is a table of numbers with open addressing, as a dict would take five times the memory.
    """

    def __init__(self, packs: Sequence[Pack], digests: Mapping[str, bytes]) -> None:
        # The pages of a pack that was not fetched have no digest, and match nothing.
        known = (digests.get(pack.id) or bytes(DIGEST * pack.pages) for pack in packs)
        self.digests = bytearray().join(known)
        self._slots = array("i")

    def __len__(self) -> int:
        return len(self.digests) // DIGEST

    def scan(self, path: Path) -> File:
        """Numbers each page of a file that is neither a hole nor zeros."""
        runs, digests = Runs(), self.digests
        start = first = count = 0
        descriptor = opened(path)
        try:
            size = os.fstat(descriptor).st_size
            for offset, block in _blocks(descriptor, size):
                view = memoryview(block)
                for within in range(0, len(block), PAGE):
                    if block.startswith(_ZEROS, within):
                        continue
                    digest = _digest(view, within)
                    at = (offset + within) // PAGE
                    # Most pages follow the one that they followed before.
                    if at == start + count and digests.startswith(digest, (first + count) * DIGEST):
                        count += 1
                        continue
                    if count:
                        runs.add(start, first, count)
                    start, first, count = at, self._number(digest), 1
        finally:
            os.close(descriptor)
        if count:
            runs.add(start, first, count)
        return File(size, runs)

    def _number(self, digest: bytes) -> int:
        if 2 * len(self) >= len(self._slots):
            self._grow()
        slots, mask = self._slots, len(self._slots) - 1
        slot = hash(digest) & mask  # Python's keyed hash, so that no sandbox can crowd the table.
        while (number := slots[slot]) >= 0:
            if self.digests.startswith(digest, number * DIGEST):
                return number
            slot = (slot + 1) & mask
        slots[slot] = number = len(self)
        self.digests += digest
        return number

    def _grow(self) -> None:
        mask = (1 << (3 * len(self) + PAGE).bit_length()) - 1
        slots, digests, unknown = array("i", [-1]) * (mask + 1), bytes(self.digests), bytes(DIGEST)
        for number, at in enumerate(range(0, len(digests), DIGEST)):
            if (digest := digests[at : at + DIGEST]) != unknown:
                slot = hash(digest) & mask
                while slots[slot] >= 0:
                    slot = (slot + 1) & mask
                slots[slot] = number
        self._slots = slots


def _digest(block: memoryview, at: int) -> bytes:
    # In thirds, as hashlib gives up the GIL for 2 KiB, and beside a busy thread each page would
    # then wait 5 ms to have it back.
    state = sha256(block[at : at + 1408])
    state.update(block[at + 1408 : at + 2816])
    state.update(block[at + 2816 : at + PAGE])
    return state.digest()[:DIGEST]


def _blocks(descriptor: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Gives all of a file but its holes, in whole pages, with their offsets."""
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = min(os.lseek(descriptor, offset, os.SEEK_HOLE), size)
        offset -= offset % PAGE
        while offset < end:
            check()
            count = -(-min(BLOCK, end - offset) // PAGE)
            yield offset, read_pages(descriptor, offset // PAGE, count)
            offset += count * PAGE
