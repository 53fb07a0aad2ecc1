"""Reads a snapshot from the store into files, and checks all that it reads."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from goldcage_core.contract.snapshots import no_snapshot
from goldcage_core.errors import SnapshotDamaged
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.snapshots import drafts
from goldcage_core.ledger.snapshots.records import SnapshotRecord, Snapshots
from goldcage_core.objectstore import Missing, parallel
from goldcage_workers.snapshots.manifest import PAGE, Manifest, Runs, decode, starts_of
from goldcage_workers.snapshots.packing import unpack


class Fetch:
    """The reading of one snapshot. Its record vouches for the manifest, and that for the packs."""

    def __init__(self, connection: RedisConnection, record: SnapshotRecord) -> None:
        self._connection, self._record = connection, record
        self._objects = drafts.store_of(connection)

    def manifest(self) -> tuple[Manifest, bytes]:
        """Gives the manifest and the notes."""
        return decode(self._part(self._record.id, self._record.sha256))

    def files(self, manifest: Manifest, names: Sequence[str], folder: Path) -> dict[str, bytes]:
        """Writes all of these files or none. Gives the digests of each pack's pages."""
        starts = starts_of(manifest.packs)
        wanted: dict[int, dict[str, Runs]] = defaultdict(lambda: defaultdict(Runs))
        for name in names:
            for place, at, number, count in manifest.files[name].runs.by_pack(starts):
                wanted[place][name].add(at, number - starts[place], count)

        def fetch(place: int) -> tuple[str, bytes]:
            pack = manifest.packs[place]
            digests, pages = unpack(pack, self._part(pack.id, pack.sha256))
            for name, runs in wanted[place].items():
                _write(folder / name, runs, memoryview(pages))
            return pack.id, digests

        try:
            for name in names:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).touch()
            digests = dict(parallel.each(fetch, list(wanted), self._objects.source))
            for name in names:
                os.truncate(folder / name, manifest.files[name].size)
        except BaseException:
            for name in names:
                with suppress(OSError):
                    (folder / name).unlink()
            raise
        return digests

    def _part(self, part: str, digest: str) -> bytes:
        record, mend = self._record, "use another snapshot"
        try:
            content = b"".join(self._objects.get(drafts.key_of(part)))
            if sha256(content).hexdigest() == digest:
                return content
            fault = "is not what was saved"
        except Missing:
            if not Snapshots(self._connection).existing([record.id]):
                raise no_snapshot(record.id) from None
            fault, mend = "is missing", f"{mend}, or give all of the fleet one GOLDCAGE_STORE"
        drafts.spoil(self._connection, record.id, part)
        cause = f"snapshot {record.id} is damaged: a part of it {fault} in the store"
        error = SnapshotDamaged(f"{cause} {self._objects.address}; {mend}")
        raise error.publicly(f"{cause}; {mend}")


def _write(path: Path, runs: Runs, pages: memoryview) -> None:
    with open(path, "r+b", buffering=0) as file:
        for at, number, count in runs:
            rest, offset = pages[number * PAGE : (number + count) * PAGE], at * PAGE
            while rest:
                done = os.pwrite(file.fileno(), rest, offset)
                rest, offset = rest[done:], offset + done
