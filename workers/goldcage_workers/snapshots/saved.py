"""What a worker knows of a snapshot that it has saved or fetched."""

import json
import os
import shutil
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from goldcage_core.ledger.snapshots.drafts import Draft
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_workers.snapshots.manifest import Manifest, decode, encode

LAYERS = "layers/"


def link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.link(source, target, follow_symlinks=False)


class Layers:
    """Links to a snapshot's layers, in a folder that goes when this object does.

    A session's next save inherits them, and by then the snapshot may be deleted and swept.
    """

    def __init__(self, folder: Path, source: Path, names: Iterable[str]) -> None:
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self.paths = {name: folder / name for name in names if name.startswith(LAYERS)}
        for name, path in self.paths.items():
            link(source / name, path)


@dataclass(eq=False)
class Saved:
    """A snapshot, as the parent of later saves."""

    record: SnapshotRecord
    manifest: Manifest
    present: frozenset[str]
    """The files that were saved or fetched here."""
    digests: Mapping[str, bytes]
    """Of the pages in each pack that those files use."""
    layers: Layers
    draft: Draft | None = None
    """What commits it, if it was saved here."""

    @property
    def ready(self) -> bool:
        """Whether its memory image is present, or its layers if it has none."""
        absent = self.manifest.files.keys() - self.present
        return all(self.record.memory and name.startswith(LAYERS) for name in absent)

    def for_peers(self) -> bytes:
        """Gives what another process needs, beside the record and the files, to know the same."""
        lengths = {pack: len(digests) for pack, digests in self.digests.items()}
        head = json.dumps([list(self.present), lengths]).encode()
        return b"".join((head, b"\n", *self.digests.values(), encode(self.manifest, b"")))


def from_a_peer(content: bytes) -> tuple[Manifest, frozenset[str], dict[str, bytes]]:
    """Reads the manifest, the files that are present and the digests, as `for_peers` gave them."""
    at = content.index(b"\n") + 1
    (present, lengths), digests = json.loads(content[:at]), {}
    for pack, length in lengths.items():
        digests[pack], at = content[at : at + length], at + length
    return decode(content[at:])[0], frozenset(present), digests


@dataclass(frozen=True)
class Opened:
    """A snapshot's files, which others read too and nobody may change."""

    folder: Path
    notes: dict[str, Any]
    saved: Saved
