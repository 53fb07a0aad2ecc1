"""Writes one attempt's log and files, to Redis or to the store."""

import hashlib
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from goldcage_core.errands import Errand
from goldcage_core.errors import GoldcageError, Unavailable
from goldcage_core.ledger.content.overflow import IN_REDIS, LARGE, LOG_HEAD, Hold, outputs_of
from goldcage_core.ledger.content.reader import PIECE, Tally, split
from goldcage_core.ledger.content.room import limits, when_there_is_room
from goldcage_core.ledger.records import Part
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.patience import patience as store_patience

log = logging.getLogger(__name__)

STORE_PATIENCE = 2.0
"""Seconds that a piece of a log outlasts an outage of the store. Redis can take it instead."""
LAST_WAIT = 5.0
"""Seconds that a result waits for a piece that is already on its way."""


class Superseded(GoldcageError):
    """The attempt's fencing token is no longer the job's."""


class _NoRoom(Exception):
    """Redis has no room for a file that the store can take instead."""


def superseded(job_id: str) -> Superseded:
    return Superseded(f"job {job_id} is no longer this attempt's")


class Writer:
    """Writes one attempt's log and files.

    With a store, a log is its head in Redis, whole pieces in the store, and its end in Redis.
    """

    def __init__(self, connection: RedisConnection, job_id: str, token: str) -> None:
        self._connection, self._job_id, self._token = connection, job_id, token
        self._hold = Hold(connection, job_id, token, lambda: superseded(job_id))
        self.folder = outputs_of(job_id, token)
        self.stored_slots: list[int] = []
        self.logged = 0
        """Bytes of the log in Redis."""
        self._filed = 0
        self._pieces_put = self._pieces_noted = 0
        self._sending: Errand[None] | None = None
        self._log_overflows = connection.objects is not None

    def go_on(self, logged: int, overflowed: bool) -> None:
        """Appends to the log that another worker began, of which Redis has `logged` bytes."""
        self.logged = logged
        # Pieces in the store must follow the head at once, and come from one folder.
        self._log_overflows &= not overflowed and logged <= LOG_HEAD

    def file(self, slot: int, content: Iterable[bytes]) -> Part:
        if not self._connection.objects:
            return split(slot, content, self._file_piece)
        rest, start = iter(content), bytearray()
        while len(start) <= LARGE and (data := next(rest, None)) is not None:
            start += data
        if len(start) <= min(LARGE, IN_REDIS - self._filed) or not start:
            with suppress(_NoRoom):
                return split(slot, [bytes(start)], partial(self._file_piece, optional=True))
        tally = Tally(chain([bytes(start)], rest))
        self._hold.put(f"{self.folder}{slot}", tally)
        self.stored_slots.append(slot)
        return tally.part(slot)

    def _file_piece(self, field: str, piece: bytes, optional: bool = False) -> None:
        self._write(piece, None, optional=optional, offset=self._filed, field=field)
        self._filed += len(piece)

    def log(self, data: bytes, patience: float | None) -> int:
        """Appends the start of `data`, and says how much. Zero asks for more of it first.

        If this raises, give the same bytes again. With no patience, it never waits for the store.
        """
        if self._log_overflows and self.logged >= LOG_HEAD:
            if len(data) < PIECE:
                return 0
            self._store_piece(data[:PIECE], patience)
            return PIECE
        data = data[: min(PIECE, LOG_HEAD - self.logged) if self._log_overflows else PIECE]
        self._write(data, patience, offset=self.logged)
        self.logged += len(data)
        return len(data)

    def log_all_but_end(self, data: bytes, patience: float | None) -> bytes:
        """Appends all but the end, of one piece at most, and gives that back.

        It belongs in Redis at `logged`.
        """
        rest = memoryview(data)
        while len(rest) > PIECE or self._owes_store(len(rest)):
            try:
                rest = rest[self.log(bytes(rest[:PIECE]), patience) :]
            except GoldcageError as error:
                only_the_store = self._log_overflows and self.logged >= LOG_HEAD
                if isinstance(error, Superseded) or not only_the_store or self._in_doubt:
                    raise
                log.warning("the rest of the log goes to Redis", extra={"cause": str(error)})
                self._log_overflows = False
        return bytes(rest)

    @property
    def _in_doubt(self) -> bool:
        """Whether Redis may have noted a piece without our hearing of it."""
        return self._pieces_put > self._pieces_noted

    def _owes_store(self, size: int) -> bool:
        return self._in_doubt and size >= PIECE

    def _store_piece(self, piece: bytes, patience: float | None) -> None:
        number = self._pieces_noted
        if not self._in_doubt:
            self._put_piece(f"{self.folder}log-{number}", piece, patience)
            self._pieces_put += 1
        sha256 = hashlib.sha256(piece).hexdigest()
        stored = {"at": self.logged, "folder": self.folder, "number": number, "sha256": sha256}
        self._write(b"", patience, stored=stored)
        self._pieces_noted += 1

    def _put_piece(self, key: str, piece: bytes, patience: float | None) -> None:
        def put() -> None:
            with store_patience(STORE_PATIENCE):
                self._hold.put(key, [piece], patience)

        if patience == 0:
            # One thread sends every job's log, so it only starts this, and looks in later.
            self._sending = self._sending or Errand(put, "logs", key)
        elif not self._sending or (self._sending.wait(0) and self._sending.failed):
            self._sending = None
            put()
            return
        if not self._sending.wait(0 if patience == 0 else LAST_WAIT):
            raise Unavailable("a piece of the log is still on its way to the store")
        sent, self._sending = self._sending, None
        sent.result()

    def _write(
        self, data: bytes, patience: float | None, optional: bool = False, **place: object
    ) -> None:
        settings = self._connection.settings
        args: dict[str, Any] = {"id": self._job_id, "token": self._token, **place}
        args |= {"optional": optional, **limits(self._connection)}

        def write() -> str:
            (answer,) = self._connection.script("write", data, patience=patience, **args)
            if answer["outcome"] == "full" and optional:
                raise _NoRoom
            return str(answer["outcome"])

        seconds = settings.redis_patience if patience is None else patience
        if when_there_is_room("Redis", seconds, write) == "stale":
            raise superseded(self._job_id)
