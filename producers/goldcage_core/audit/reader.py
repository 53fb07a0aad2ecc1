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
    place: str
    data: bytes
    torn: bool = False
    """The unfinished end of a chain, as a killed writer leaves it. It is no entry."""


def from_stores(stores: Sequence[Archive]) -> Iterator[Line]:
    """Chain by chain. Give the spool first, so that a segment on the move is not missed."""
    for name in sorted({name for store in stores for name in store.chains()}):
        segments = sorted({each for store in stores for each in store.segments(name)})
        for segment in segments:
            with _open(stores, name, segment) as file:
                yield from _lines(file, f"{name}/{segment}", may_be_torn=segment == segments[-1])


def from_export(path: Path) -> Iterator[Line]:
    with path.open("rb") as file:
        yield from _lines(file, str(path), may_be_torn=False)


def _open(stores: Sequence[Archive], name: str, segment: str) -> BinaryIO:
    for store in stores[:-1]:
        try:
            return store.open(name, segment)
        except FileNotFoundError:
            continue
    return stores[-1].open(name, segment)


def _lines(file: BinaryIO, title: str, *, may_be_torn: bool) -> Iterator[Line]:
    for number, raw in enumerate(iter(lambda: file.readline(chain.MAX_LINE + 4), b""), 1):
        last = not raw.endswith(b"\n") and len(raw) <= chain.MAX_LINE
        if data := raw.removeprefix(codecs.BOM_UTF8).strip():
            yield Line(f"{title}:{number}", data, may_be_torn and last and not chain.sealed(data))
        if last:
            return  # A living writer may add the rest of that line at any moment.
