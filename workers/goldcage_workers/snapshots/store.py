"""Saves folders of files as snapshots, storing only what changed, and opens them again."""

import json
import shutil
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from goldcage_core.contract.ids import new_id
from goldcage_core.contract.options import MIB
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError, HostError
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.snapshots import drafts
from goldcage_core.ledger.snapshots.drafts import NOBODY, Draft
from goldcage_core.ledger.snapshots.records import SnapshotFacts, SnapshotRecord, Snapshots
from goldcage_core.objectstore import parallel
from goldcage_core.policy.tenants import Allowance
from goldcage_workers.snapshots.cache import Cache
from goldcage_workers.snapshots.cache_entry import Entry
from goldcage_workers.snapshots.fetching import Fetch
from goldcage_workers.snapshots.manifest import PAGE, Manifest, Pack, encode
from goldcage_workers.snapshots.packing import NewPack, Packing
from goldcage_workers.snapshots.saved import LAYERS, Layers, Opened, Saved, from_a_peer, link

__all__ = ["Opened", "Saved", "SnapshotStore"]

MAX_FILES = 1000
MAX_FILE = PAGE << 30
MAX_NOTES = 256 * MIB
_NOTES, _DISK = "notes.json", "disk"
_DISK_FACTS = {"session": "", "runtime": "", "image": "", "memory_mb": 0, "cpus": 0, "disk_mb": 0}


class SnapshotStore:
    """One worker's way to the snapshots in the store. Any number of threads share it."""

    def __init__(
        self,
        connection: RedisConnection,
        home: Path,
        budget: int = 10240 * MIB,
        reserve: int = 256 * MIB,
    ) -> None:
        self._connection, self.records = connection, Snapshots(connection)
        existing = partial(self.records.existing, patience=0)
        fleet = sha256(connection.address.encode()).hexdigest()[:16]
        self.cache = Cache[Saved](
            home / "snapshot-cache" / f"v1-{fleet}", budget, reserve, existing
        )

    @contextmanager
    def staging(self, size: int = 0) -> Iterator[Path]:
        """Gives an empty folder to save from, with room on its disk for `size` bytes."""
        with _on_disk():
            folder = self.cache.new_folder()
        try:
            self.cache.make_room(size)
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def save(
        self,
        folder: Path,
        facts: SnapshotFacts,
        notes: Mapping[str, Any],
        allowance: Allowance,
        parent: Saved | None = None,
        inherit: Sequence[str] = (),
        hidden: bool = False,
    ) -> Saved:
        """Stores the files of a folder from `staging`, which must not change afterwards.

        It also has the parent's layers that `inherit` names. It lapses unless it is committed.
        Raises `Overloaded` if there is no room, and then leaves nothing behind.
        """
        objects = drafts.store_of(self._connection)
        if len(noted := json.dumps(notes).encode()) > MAX_NOTES:
            raise GoldcageError(f"the session's notes pass {MAX_NOTES // MIB} MiB; end processes")
        if parent and parent.record.tenant != facts.tenant:
            raise ValueError("a snapshot's parent must be its own tenant's")
        draft = Draft(self._connection, facts, allowance, hidden=hidden)

        def put(new: NewPack) -> Pack:
            content = new.content()
            draft.put(part := new_id(), content)
            return Pack(part, sha256(content).hexdigest(), new.pages)

        with _on_disk(), ExitStack() as undo:
            paths, before, digests = _files_in(folder), Manifest([], {}), dict[str, bytes]()
            inherited = set(inherit) - paths.keys()
            if parent:
                digests |= parent.digests
                if inherited - parent.layers.paths.keys():
                    with self.open(parent.record, LAYERS) as opened:
                        parent = opened.saved
                before, digests = parent.manifest, digests | dict(parent.digests)
            layers = parent.layers.paths if parent else {}
            if unknown := inherited - layers.keys():
                raise ValueError(f"the snapshot's parent has no layer {min(unknown)!r}")
            paths |= {name: layers[name] for name in inherited}

            packing = Packing(paths, before, digests, inherited)
            kept = packing.worth_keeping()
            undo.callback(draft.abandon)
            gone = draft.begin([pack.id for pack in kept])
            kept = [pack for pack in kept if pack.id not in gone]
            files, new = packing.lay_out(kept)
            written = parallel.each(put, new, objects.source)
            manifest = Manifest([*kept, *written], files)
            draft.put(draft.id, content := encode(manifest, noted))
            record = draft.seal(sha256(content).hexdigest(), manifest.size())

            digests = {pack.id: digests[pack.id] for pack in kept}
            digests |= {a.id: bytes(b.digests) for a, b in zip(written, new, strict=True)}
            with self.cache.using(record.id) as entry:
                for name, path in paths.items():
                    link(path, entry.files / name)
                (entry.folder / _NOTES).write_bytes(noted)
                saved = self._fill(entry, record, manifest, frozenset(files), digests)
            undo.pop_all()
        if hidden and parent and parent.record.hidden:
            self.cache.discard(parent.record.id)  # A durable session leaves one at every step.
        saved.draft = draft
        return saved

    def commit(
        self,
        saved: Saved,
        name: str | None = None,
        keep: float | None = None,
        fence: tuple[str, str] | None = None,
    ) -> SnapshotRecord:
        """Makes a snapshot that was saved here one that can be found, and gives its record.

        With a `fence`, which is a job's id and a token, only while that attempt holds the job.
        """
        if not saved.draft:
            raise ValueError("only a snapshot that was saved here can be committed")
        saved.record = saved.draft.commit(name, keep, fence)
        return saved.record

    def abandon(self, saved: Saved) -> None:
        """Frees what a save stored, unless it was committed. It never raises."""
        if saved.draft:
            saved.draft.abandon()
        self.cache.discard(saved.record.id)

    @contextmanager
    def open(self, record: SnapshotRecord, only: str | None = None) -> Iterator[Opened]:
        """Gives a snapshot's files, or at least those whose names start with `only`.

        Its `saved` knows only of the files fetched so far, so a parent should come from an opening
        of all. Raises `SnapshotDamaged`, or `SnapshotNotFound` if it was deleted meanwhile.
        """
        with ExitStack() as using:
            with _on_disk():
                entry = using.enter_context(self.cache.using(record.id))
                saved = self.cache.loaded(entry)
                if not saved or _absent(saved, only or ""):
                    with entry.filling():
                        saved = self._fetch(entry, record, only or "")
                notes = json.loads((entry.folder / _NOTES).read_bytes())
            yield Opened(entry.files, notes, saved)

    def held(self) -> list[str]:
        """Lists the snapshots that this host can restore without a fetch, the last used first."""
        return self.cache.ready()

    def keep_disk(self, digest: str, path: Path) -> None:
        """Stores a file that memory images need, unless it is stored. No tenant is charged."""
        if drafts.has_disk(self._connection, digest):
            return
        with self._in_turn(digest), self.staging() as folder:
            if drafts.has_disk(self._connection, digest):
                return
            with _on_disk():
                try:
                    link(path.resolve(), folder / _DISK)
                except OSError:  # It is on another file system.
                    self.cache.make_room(path.stat().st_size)
                    shutil.copyfile(path, folder / _DISK)
            facts = SnapshotFacts(tenant=NOBODY, risk=Risk.LOW, memory=False, **_DISK_FACTS)
            saved = self.save(folder, facts, {}, Allowance(), hidden=True)
            try:
                self.commit(saved, digest)
            finally:
                self.abandon(saved)

    @contextmanager
    def open_disk(self, digest: str) -> Iterator[Path]:
        """Gives a file that `keep_disk` stored. Raises as `open` does."""
        with self.open(self.records.get(NOBODY, digest, hidden=True)) as opened:
            yield opened.folder / _DISK

    def close(self) -> None:
        self.cache.close()

    @contextmanager
    def _in_turn(self, name: str) -> Iterator[None]:
        """Lets one of the host's threads in at a time, by the lock of an entry that stays empty."""
        with ExitStack() as stack:
            with _on_disk():
                stack.enter_context(stack.enter_context(self.cache.using(name)).filling())
            yield

    def _fetch(self, entry: Entry, record: SnapshotRecord, prefix: str) -> Saved:
        fetch = Fetch(self._connection, record)
        if not (saved := self.cache.loaded(entry)):
            if entry.facts().filling:
                known = self._saved(entry, record, *from_a_peer(entry.read()))
                saved = self.cache.remember(entry, known)
            else:
                manifest, notes = fetch.manifest()
                (entry.folder / _NOTES).write_bytes(notes)
                saved = self._fill(entry, record, manifest, frozenset(), {})
        if not (names := _absent(saved, prefix)):
            return saved
        manifest = saved.manifest
        self.cache.make_room(manifest.size(names))
        digests = {**saved.digests, **fetch.files(manifest, names, entry.files)}
        return self._fill(entry, record, manifest, saved.present.union(names), digests)

    def _fill(
        self,
        entry: Entry,
        record: SnapshotRecord,
        manifest: Manifest,
        present: frozenset[str],
        digests: Mapping[str, bytes],
    ) -> Saved:
        saved = self._saved(entry, record, manifest, present, digests)
        paths = [entry.folder / _NOTES, *(entry.files / name for name in present)]
        size = sum(512 * path.stat().st_blocks for path in paths)
        entry.write(saved.for_peers(), size, ready=saved.ready and record.tenant != NOBODY)
        return self.cache.remember(entry, saved)

    def _saved(
        self,
        entry: Entry,
        record: SnapshotRecord,
        manifest: Manifest,
        present: frozenset[str],
        digests: Mapping[str, bytes],
    ) -> Saved:
        layers = Layers(self.cache.new_folder(), entry.files, present)
        return Saved(record, manifest, present, digests, layers)


def _absent(saved: Saved, prefix: str) -> list[str]:
    return [name for name in saved.manifest.files.keys() - saved.present if name.startswith(prefix)]


def _files_in(folder: Path) -> dict[str, Path]:
    """Lists a folder to save. A runtime wrote it while it ran a tenant's code, so it is hostile."""
    paths, folders, seen = {}, [folder], 0
    while folders:
        for path in folders.pop().iterdir():
            info, seen = path.lstat(), seen + 1
            if seen > MAX_FILES:
                raise GoldcageError(f"the sandbox was saved as more than {MAX_FILES:,} files")
            if stat.S_ISDIR(info.st_mode):
                folders.append(path)
            elif stat.S_ISREG(info.st_mode) and info.st_size <= MAX_FILE:
                paths[path.relative_to(folder).as_posix()] = path
            else:
                raise GoldcageError("the sandbox was saved as other than plain files up to 4 TiB")
    return paths


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except GoldcageError:  # Some of ours are also OSErrors.
        raise
    except OSError as error:
        raise HostError(
            f"the worker cannot keep the snapshot on its disk ({error.strerror}); make room"
        ) from None
