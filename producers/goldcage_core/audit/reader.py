"""Reads the log's lines, from a spool and an archive or from an export, in flat memory."""

import codecs
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from goldcage_core.audit import chain
from goldcage_core.audit.archive import Archive


@dataclass(frozen=True)
class Line:
    """One line of the log, with where it was found."""

    place: str
    data: bytes
    torn: bool = False
    """The unfinished end of a chain, as a killed writer leaves it. It is no entry."""


def from_archives(archives: Sequence[Archive]) -> Iterator[Line]:
    """Reads the log chain by chain. Give the spool first, so that no moving segment is missed."""
    for name in sorted({name for archive in archives for name in archive.chains()}):
        segments = sorted({each for archive in archives for each in archive.segments(name)})
        for segment in segments:
            with _open(archives, name, segment) as file:
                yield from _lines(file, f"{name}/{segment}", may_be_torn=segment == segments[-1])


def from_export(path: Path) -> Iterator[Line]:
    with path.open("rb") as file:
        yield from _lines(file, str(path), may_be_torn=False)


def _open(archives: Sequence[Archive], name: str, segment: str) -> BinaryIO:
    for archive in archives[:-1]:
        try:
            return archive.open(name, segment)
        except FileNotFoundError:
            continue
    return archives[-1].open(name, segment)


def _lines(file: BinaryIO, title: str, *, may_be_torn: bool) -> Iterator[Line]:
    for number, raw in enumerate(iter(lambda: file.readline(chain.MAX_LINE + 4), b""), 1):
        last = not raw.endswith(b"\n") and len(raw) <= chain.MAX_LINE
        if data := raw.removeprefix(codecs.BOM_UTF8).strip():
            yield Line(f"{title}:{number}", data, may_be_torn and last and not chain.sealed(data))
        if last:
            return  # A living writer may add the rest of that line at any moment.
