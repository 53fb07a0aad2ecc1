"""A job's files: in Redis, in pieces small enough that no command blocks it, or in the store."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from goldcage_core.contract.ids import files_gone
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.archive import Archive
from goldcage_core.ledger.content.overflow import PIECE as PIECE
from goldcage_core.ledger.content.overflow import fetch
from goldcage_core.ledger.records import Part, StoredFiles
from goldcage_core.ledger.redis.connection import RedisConnection

_SHORT = PIECE - 16
"""With its header this is a size that Redis allocates, where a whole piece costs a quarter more."""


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
    """Gives each piece of `content` to `put`, with its hash field.

    Readers count the pieces by `PIECE`, so the last has what the others are short of.
    """
    tally, count, buffer = Tally(content), 0, bytearray()
    for data in tally:
        buffer += data
        while len(buffer) > PIECE + count * (PIECE - _SHORT):
            put(f"{slot}:{count}", bytes(buffer[:_SHORT]))
            del buffer[:_SHORT]
            count += 1
    if buffer:
        put(f"{slot}:{count}", bytes(buffer))
    return tally.part(slot)


@dataclass(eq=False)
class ContentReader:
    """A job's input or output files, some of whose pieces may be at hand already."""

    connection: RedisConnection
    job_id: str
    side: str
    at_hand: Mapping[str, bytes]
    stored: StoredFiles | None = None
    archive: Archive | None = field(default=None, repr=False)
    """The job's, once it is known to have one. It may get one between any two reads."""

    def value(self, name: str) -> bytes | None:
        """Reads one field of this side's hash, wherever that is by now."""
        if name in self.at_hand:
            return self.at_hand[name]
        if not self.archive:
            held = self.connection.key("job", self.job_id, self.side)
            found = self.connection.call(lambda redis: redis.hget(held, name))
            if isinstance(found, bytes):
                return found
            self.archive = Archive.of(self.connection, self.job_id)
        return self.archive.member(f"{self.side}:{name}") if self.archive else None

    def read(self, part: Part) -> Iterator[bytes]:
        if self.stored and part.slot in self.stored.slots:
            return fetch(
                self.connection, self.job_id, f"{self.stored.folder}{part.slot}", part.sha256
            )
        return self._from_pieces(part)

    def _from_pieces(self, part: Part) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for count in range(-(-part.size // PIECE)):
            if not (piece := self.value(f"{part.slot}:{count}")):
                raise files_gone(self.job_id)
            digest.update(piece)
            yield piece
        if digest.hexdigest() != part.sha256:
            raise GoldcageError(f"a file of job {self.job_id} is damaged in Redis")
