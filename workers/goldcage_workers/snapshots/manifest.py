"""A snapshot's manifest: its packs, which of their pages make up each file, and its notes.

It is stored as a byte for the version and then, under zstd, a line of JSON, each file's runs as
little-endian words, and the notes.
"""

import json
import sys
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import zstandard

from goldcage_core.errors import GoldcageError

VERSION = 1
PAGE = 4096


class Pack(NamedTuple):
    """One object of the store, which holds pages. Later snapshots may refer to it too."""

    id: str
    sha256: str
    pages: int


class Runs:
    """A file's pages that are not zeros, as runs of (page of the file, stored page, count).

    Stored pages are numbered through all of the manifest's packs.
    """

    def __init__(self, stored: bytes = b"") -> None:
        self._words = array("I", stored)
        if sys.byteorder == "big":
            self._words.byteswap()

    def add(self, at: int, number: int, count: int = 1) -> None:
        words = self._words
        if words and words[-3] + words[-1] == at and words[-2] + words[-1] == number:
            words[-1] += count
        else:
            words.extend((at, number, count))

    @property
    def pages(self) -> int:
        return sum(self._words[2::3])

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        words = iter(self._words)
        return zip(words, words, words, strict=True)

    def __bytes__(self) -> bytes:
        words = self._words[:]
        if sys.byteorder == "big":
            words.byteswap()
        return words.tobytes()

    def by_pack(self, starts: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
        """Cuts the runs where packs end, and gives the pack's place before each."""
        for at, number, count in self:
            while count:
                place = bisect_right(starts, number) - 1
                some = min(count, starts[place + 1] - number)
                yield place, at, number, some
                at, number, count = at + some, number + some, count - some


class File(NamedTuple):
    """One file of a snapshot."""

    size: int
    runs: Runs


def starts_of(packs: Sequence[Pack]) -> list[int]:
    """Gives the number of each pack's first page, and then the count of all pages."""
    return [0, *accumulate(pack.pages for pack in packs)]


@dataclass(frozen=True)
class Manifest:
    """What a snapshot's files are made of."""

    packs: Sequence[Pack]
    files: Mapping[str, File]

    def size(self, names: Sequence[str] | None = None) -> int:
        """Gives the bytes that its files, or these of them, take of a disk."""
        chosen = self.files if names is None else names
        return PAGE * sum(self.files[name].runs.pages for name in chosen)


def encode(manifest: Manifest, notes: bytes) -> bytes:
    runs = {name: bytes(file.runs) for name, file in manifest.files.items()}
    files = [(name, file.size, len(runs[name])) for name, file in manifest.files.items()]
    head = json.dumps({"packs": manifest.packs, "files": files}).encode()
    body = b"".join((head, b"\n", *runs.values(), notes))
    return bytes([VERSION]) + zstandard.compress(body, 1)


def decode(stored: bytes) -> tuple[Manifest, bytes]:
    """Reads a manifest, whose digest has been checked, and gives its notes too."""
    if stored[0] > VERSION:
        raise GoldcageError("the snapshot is from a newer Goldcage; upgrade this worker")
    line, _, rest = zstandard.decompress(stored[1:]).partition(b"\n")
    head, files, at = json.loads(line), {}, 0
    for name, size, length in head["files"]:
        files[name] = File(size, Runs(rest[at : at + length]))
        at += length
    return Manifest([Pack(*each) for each in head["packs"]], files), rest[at:]
