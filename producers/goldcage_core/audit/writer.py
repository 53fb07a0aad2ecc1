"""Writes one chain to the spool, and has its finished segments archived."""

import fcntl
import json
import logging
import os
import re
import secrets
import threading
import time
from contextlib import suppress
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
        self._append(entry.model_dump_json(exclude_defaults=True).encode())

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
        with self._lock:
            if self._ended:
                raise GoldcageError("the audit log is closed")
            self._ended = last
            line, digest = chain.seal(self.chain, self._seq + 1, self._prev, fields)
            if len(line) > chain.MAX_LINE:
                raise GoldcageError("an audit entry may hold 4 MiB at most")
            try:
                self._write(line)
            except OSError as error:
                self._failing = True
                raise self._refusal(error) from None
            self._seq, self._prev, self._failing = self._seq + 1, digest, False

    def _write(self, line: bytes) -> None:
        self._mend()
        if self._size and self._size + len(line) > self._options.segment_mb * (1 << 20):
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
        self._torn, rest = True, line
        while rest:
            rest = rest[os.write(self._file, rest) :]
        self._torn, self._size = False, self._size + len(line)

    def _mend(self) -> None:
        """Takes back the part of a line that a full disk let through."""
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
