"""Writes one chain to the spool, and has its finished segments archived."""

import fcntl
import json
import logging
import os
import re
import secrets
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from goldcage_core.audit import chain
from goldcage_core.audit.archive import FILE_MODE, FOLDER_MODE, segment_name
from goldcage_core.audit.entries import AuditEntry, LedgerEntry
from goldcage_core.audit.settings import AuditSettings
from goldcage_core.audit.shipping import Interrupted, Shipper
from goldcage_core.config.settings import Settings
from goldcage_core.errors import GoldcageError
from goldcage_core.objectstore.folder import sync
from goldcage_core.patience import patience

log = logging.getLogger(__name__)

SYNC_SECONDS = 1.0
SWEEP_SECONDS = 60.0


@dataclass(slots=True)
class Staged:
    """An entry that waits for the next write."""

    fields: bytes
    last: bool = False
    refusal: str = "an audit entry was not written"
    """Empty once it is written."""


class AuditLog:
    """One process's chain of the audit log.

    An entry survives its process's death once `record` returns, and a power cut 1 s later.
    """

    def __init__(self, settings: Settings, writer_id: str) -> None:
        self._options = AuditSettings.load()
        self._shipper = Shipper(settings, self._options)
        self._spool = self._shipper.spool
        started = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", writer_id)[:100]
        self.chain = f"{started}-{name}-{secrets.token_hex(4)}"
        self._folder = self._spool.path / self.chain
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._seq, self._prev, self._synced = 0, chain.ORIGIN, 0
        self._staged: deque[Staged] = deque()
        self._file: int | None = None
        self._name, self._size, self._since, self._torn = "", 0, 0.0, False
        self._ended = self._failing = False
        try:
            self._holding = self._make_folder()
        except OSError as error:
            raise self._refusal(error) from None
        try:
            self._append(json.dumps({"event": "opened", "writer": writer_id}).encode())
        except GoldcageError:
            os.close(self._holding)
            raise
        # Two threads, so that an archive that is slow never delays a sync.
        self._upkeep = [
            threading.Thread(target=duty, name="audit", daemon=True)
            for duty in (self._keep_synced, self._keep_shipped)
        ]
        for thread in self._upkeep:
            thread.start()

    def record(self, entry: AuditEntry | LedgerEntry) -> None:
        """Appends an entry.

        Raises `GoldcageError` if the entry was not written. The chain stays whole.
        """
        self.confirm(self.stage(entry))

    def stage(self, entry: AuditEntry | LedgerEntry) -> Staged:
        """Gives an entry its place, so that it can share a write. It counts once confirmed."""
        self._staged.append(staged := Staged(entry.model_dump_json(exclude_defaults=True).encode()))
        return staged

    def flush(self) -> None:
        """Writes all that is staged, at once. It is `confirm` that tells of a failure."""
        with self._lock:
            self._write_staged()

    def confirm(self, staged: Staged) -> None:
        """Returns once the entry is written, or raises as `record` does."""
        if staged.refusal:
            self.flush()
        if staged.refusal:
            raise GoldcageError(staged.refusal)

    def check(self) -> None:
        """Raises while entries cannot be written."""
        if self._failing:
            self._append(b'{"event":"resumed"}')

    def close(self) -> None:
        """Ends the chain and archives it. What that one try leaves is for `ship_what_is_left`."""
        if self._closing.is_set():
            return
        self._closing.set()
        for thread in self._upkeep:
            thread.join()
        try:
            self._append(b'{"event":"closed"}', last=True)
        except GoldcageError as error:
            log.error("the audit chain could not be closed", extra={"cause": str(error)})
        try:
            with self._lock:
                self._end_segment()
            self._ship()
            self._folder.rmdir()
        except OSError as error:
            self._shipper.complain(error)
        finally:
            os.close(self._holding)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _make_folder(self) -> int:
        # It gets its real name only once locked, or it could be taken for a dead writer's.
        hidden = self._spool.path / f".{self.chain}"
        self._spool.path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        hidden.mkdir(FOLDER_MODE)
        descriptor = os.open(hidden, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        hidden.rename(self._folder)
        return descriptor

    def _append(self, fields: bytes, *, last: bool = False) -> None:
        self._staged.append(staged := Staged(fields, last))
        self.confirm(staged)

    def _write_staged(self) -> None:
        group: list[Staged] = []
        lines: list[bytes] = []
        prev = self._prev
        while self._staged:
            staged = self._staged.popleft()
            line, digest = chain.seal(self.chain, self._seq + len(lines) + 1, prev, staged.fields)
            if self._ended:
                staged.refusal = "the audit log is closed"
            elif len(line) > chain.MAX_LINE:
                staged.refusal = "an audit entry may hold 4 MiB at most"
            else:
                self._ended, prev = staged.last, digest
                group.append(staged)
                lines.append(line)
        if not group:
            return
        try:
            self._write(b"".join(lines))
        except OSError as error:
            self._failing, refusal = True, str(self._refusal(error))
        else:
            self._seq, self._prev, self._failing, refusal = self._seq + len(lines), prev, False, ""
        for staged in group:
            staged.refusal = refusal

    def _write(self, lines: bytes) -> None:
        self._mend()
        if self._size and self._size + len(lines) > self._options.segment_mb * (1 << 20):
            self._end_segment()
        if self._file is None:
            name = segment_name(self._seq + 1)
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND
            self._file = os.open(self._folder / name, flags, FILE_MODE)
            self._name, self._since = name, time.monotonic()
        if not os.fstat(self._file).st_nlink:
            # Writing on would succeed, and keep nothing.
            self._end_segment()
            raise FileNotFoundError(0, "its open segment was removed")
        self._torn, rest = True, lines
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self._torn, self._size = False, self._size + len(lines)

    def _mend(self) -> None:
        """Takes back the part of a write that a full disk let through."""
        if self._torn and self._file is not None:
            os.ftruncate(self._file, self._size)
        self._torn = False

    def _end_segment(self) -> None:
        if self._file is not None:
            self._mend()
            os.fsync(self._file)
            os.close(self._file)
            self._file, self._size = None, 0

    def _keep_synced(self) -> None:
        while True:
            try:
                self._sync()
            except OSError as error:
                self._shipper.complain(error)
            if self._closing.wait(SYNC_SECONDS):
                return

    def _keep_shipped(self) -> None:
        def check() -> None:
            if self._closing.is_set():
                raise Interrupted

        swept = -SWEEP_SECONDS
        with suppress(Interrupted), patience(None, check):
            while True:
                try:
                    if self._ship():
                        self._shipper.trouble = None
                except OSError as error:
                    self._shipper.complain(error)
                if time.monotonic() - swept >= SWEEP_SECONDS:
                    swept = time.monotonic()
                    self._shipper.adopt_all()
                if self._closing.wait(SYNC_SECONDS):
                    return

    def _sync(self) -> None:
        with self._lock:
            self._write_staged()  # Whoever staged an entry may be held up by Redis.
            if self._size and time.monotonic() - self._since >= self._options.segment_seconds:
                self._end_segment()
            if self._file is None or self._synced == self._seq:
                return
            # A copy is synced, outside the lock, so that no job waits for the disk.
            descriptor, seq = os.dup(self._file), self._seq
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
        sync(self._folder)
        if not self._synced:
            sync(self._spool.path)
        self._synced = seq

    def _ship(self) -> int:
        with self._lock:
            segments = self._spool.segments(self.chain)
            if self._file is not None:
                segments = [each for each in segments if each != self._name]
        self._shipper.ship(self.chain, segments)
        return len(segments)

    def _refusal(self, error: OSError) -> GoldcageError:
        return GoldcageError(
            f"cannot write the audit log in {self._spool.path}: {error.strerror}; "
            "make that folder writable, with room to spare"
        )
