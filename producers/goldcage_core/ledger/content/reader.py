"""A job's files: in Redis, in pieces small enough that no command blocks it, or in the store."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from goldcage_core.contract.ids import files_gone
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.overflow import fetch
from goldcage_core.ledger.records import Part, StoredFiles
from goldcage_core.ledger.redis.connection import RedisConnection, key

PIECE = 1 << 20


class Tally:
    """Passes content on, and describes what has passed."""

    def __init__(self, content: Iterable[bytes]) -> None:
        self._content, self._digest, self._size = content, hashlib.sha256(), 0

    def __iter__(self) -> Iterator[bytes]:
        for data in self._content:
            self._digest.update(data)
            self._size += len(data)
            yield data

    def part(self, slot: int) -> Part:
        return Part(slot=slot, size=self._size, sha256=self._digest.hexdigest())


def split(slot: int, content: Iterable[bytes], put: Callable[[str, bytes], object]) -> Part:
    """Gives each piece of `content` to `put`, with its hash field."""
    tally, count, buffer = Tally(content), 0, bytearray()
    for data in tally:
        buffer += data
        while len(buffer) >= PIECE:
            put(f"{slot}:{count}", bytes(buffer[:PIECE]))
            del buffer[:PIECE]
            count += 1
    if buffer:
        put(f"{slot}:{count}", bytes(buffer))
    return tally.part(slot)


@dataclass(frozen=True)
class ContentReader:
    """A job's input or output files, some of whose pieces may be at hand already."""

    connection: RedisConnection
    job_id: str
    side: str
    at_hand: Mapping[str, bytes]
    stored: StoredFiles | None = None

    def read(self, part: Part) -> Iterator[bytes]:
        if self.stored and part.slot in self.stored.slots:
            return fetch(
                self.connection, self.job_id, f"{self.stored.folder}{part.slot}", part.sha256
            )
        return self._from_redis(part)

    def _from_redis(self, part: Part) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for count in range(-(-part.size // PIECE)):
            piece = self._piece(f"{part.slot}:{count}")
            digest.update(piece)
            yield piece
        if digest.hexdigest() != part.sha256:
            raise GoldcageError(f"a file of job {self.job_id} is damaged in Redis")

    def _piece(self, field: str) -> bytes:
        name = key("job", self.job_id, self.side)
        piece = self.at_hand.get(field) or self.connection.call(
            lambda redis: redis.hget(name, field)
        )
        if not isinstance(piece, bytes):
            raise files_gone(self.job_id)
        return piece
