"""Decides which pages a save writes, and puts them into packs.

A pack is stored as its pages' digests and then, under zstd, the pages.
"""

import os
from array import array
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from goldcage_workers.snapshots.manifest import PAGE, File, Manifest, Pack, Runs, starts_of
from goldcage_workers.snapshots.pages import DIGEST, PageIndex, opened, read_pages

PACK_PAGES = 1024
MOST_SMALL = 12
"""Packs of under half the full size that a snapshot takes over from its parent."""


@dataclass
class NewPack:
    """A pack that is yet to be written: its pages' digests, and where each is to be read."""

    digests: bytearray = field(default_factory=bytearray)
    sources: dict[Path, Runs] = field(default_factory=dict)

    @property
    def pages(self) -> int:
        return len(self.digests) // DIGEST

    def content(self) -> bytes:
        pages = []
        for path, runs in self.sources.items():
            descriptor = opened(path)
            try:
                pages += [read_pages(descriptor, at, count) for at, _, count in runs]
            finally:
                os.close(descriptor)
        return bytes(self.digests) + zstandard.compress(b"".join(pages), 1)


def unpack(pack: Pack, stored: bytes) -> tuple[bytes, bytes]:
    """Gives the digests and the pages of a pack whose own digest has been checked."""
    cut = DIGEST * pack.pages
    return stored[:cut], zstandard.decompress(memoryview(stored)[cut:], PAGE * pack.pages)


class Packing:
    """The pages of the files to save, set against those of the parent's packs."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        parent: Manifest,
        digests: Mapping[str, bytes],
        inherited: Collection[str],
    ) -> None:
        self._paths, self._packs = paths, parent.packs
        self._index = PageIndex(parent.packs, digests)
        self._files = {
            name: parent.files[name] if name in inherited else self._index.scan(path)
            for name, path in sorted(paths.items())
        }
        self._starts = [*starts_of(parent.packs), len(self._index)]
        """New pages count as one more pack."""

    def worth_keeping(self) -> list[Pack]:
        """Chooses the parent's packs to refer to. What it uses of the others is written again.

        So a snapshot never holds on to more than twice its pages, nor to many small packs.
        """
        marks, starts = bytearray(len(self._index)), self._starts
        for file in self._files.values():
            for _, number, count in file.runs:
                marks[number : number + count] = b"\1" * count
        used = {
            pack: marks.count(1, *starts[place : place + 2])
            for place, pack in enumerate(self._packs)
        }
        kept = {pack for pack in self._packs if 2 * used[pack] >= pack.pages}
        small = [pack for pack in self._packs if pack in kept and 2 * pack.pages < PACK_PAGES]
        if len(small) > MOST_SMALL:
            # Each is merged with as much again, so no page is rewritten more than a few times.
            merged = 0
            for place, pack in enumerate(sorted(small, key=used.__getitem__)):
                if len(small) - place < MOST_SMALL and used[pack] > merged:
                    break
                merged += used[pack]
                kept.remove(pack)
        return [pack for pack in self._packs if pack in kept]

    def lay_out(self, kept: Sequence[Pack]) -> tuple[dict[str, File], list[NewPack]]:
        """Numbers the files' pages through the `kept` packs and then through new ones."""
        *kept_starts, following = starts_of(kept)
        start_of = dict(zip(kept, kept_starts, strict=True))
        moved_to = [*map(start_of.get, self._packs), None]
        renumbered = array("i", [-1]) * len(self._index)
        digests, files, packs = self._index.digests, {}, list[NewPack]()
        room = 0
        for name, file in self._files.items():
            runs, source = Runs(), None
            for place, at, first, count in file.runs.by_pack(self._starts):
                if (start := moved_to[place]) is not None:
                    runs.add(at, start + first - self._starts[place], count)
                    continue
                for page, number in enumerate(range(first, first + count), at):
                    if renumbered[number] < 0:
                        if not room:
                            packs.append(NewPack())
                            room, source = PACK_PAGES, None
                        if source is None:
                            source = packs[-1].sources[self._paths[name]] = Runs()
                        source.add(page, following)
                        packs[-1].digests += digests[number * DIGEST : (number + 1) * DIGEST]
                        renumbered[number], following, room = following, following + 1, room - 1
                    runs.add(page, renumbered[number])
            files[name] = File(file.size, runs)
        return files, packs
