"""A finished job's archive: all that Redis held for it, in volumes of about a piece each.

A volume is a ZIP file. Its members are named for where they were: `in:FIELD`, `out:FIELD`, and
`log:N` for each piece of the log. The first volume also has `index.json`, with the version, the
job's record, the log's size, and the volume of each member.
"""

import io
import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Self

from goldcage_core.contract.ids import files_gone
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.content.overflow import PIECE, fetch
from goldcage_core.ledger.redis.connection import RedisConnection

VERSION = 1
INDEX = "index.json"
_FIRST = ("out:report", "in:spec", "log:0")
"""What most readers want, and so goes in the first volume."""
_CHANGING = ("dead", "child", "delivery", "expires")
"""The fields of a record that change after its job has finished. The stub has the truth."""


def volume_key(job: Mapping[str, Any], volume: int) -> str:
    # By its time, as a job may finish twice if Redis loses its last writes.
    return f"jobs/{job['id']}/archive/{job['finished']}-{volume}.zip"


def volumes(
    record: Mapping[str, Any], sizes: Mapping[str, int], read: Callable[[str], bytes]
) -> Iterator[bytes]:
    """Packs the members of these sizes. The same job always gives the same layout."""
    groups: list[list[str]] = [[]]
    filled = 0
    for name in [name for name in _FIRST if name in sizes] + sorted(sizes.keys() - _FIRST):
        if groups[-1] and filled + sizes[name] > PIECE:
            groups.append([])
            filled = 0
        groups[-1].append(name)
        filled += sizes[name]
    index = {
        "version": VERSION,
        "record": record,
        "log_size": sum(size for name, size in sizes.items() if name.startswith("log:")),
        "members": {name: number for number, group in enumerate(groups) for name in group},
    }
    for number, group in enumerate(groups):
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as volume:
            if number == 0:
                volume.writestr(zipfile.ZipInfo(INDEX), json.dumps(index), zipfile.ZIP_DEFLATED)
            for name in group:
                volume.writestr(zipfile.ZipInfo(name), read(name))
        yield packed.getvalue()


class Archive:
    """Reads one job's archive. It holds the last volume that it opened."""

    def __init__(self, connection: RedisConnection, stub: Mapping[str, Any]) -> None:
        self._connection, self._stub, self._id = connection, stub, stub["id"]
        self._open: tuple[int, zipfile.ZipFile] | None = None

    @classmethod
    def of(cls, connection: RedisConnection, job_id: str) -> Self | None:
        """Finds a job's archive. None if the job is gone, or has none yet."""
        (answer,) = connection.script("read", id=job_id)
        return cls(connection, answer["job"]) if answer and "archived" in answer["job"] else None

    @property
    def record(self) -> dict[str, Any]:
        """The job's whole record, as it stands now."""
        then = {name: each for name, each in self._index["record"].items() if name not in _CHANGING}
        return then | {name: self._stub[name] for name in _CHANGING if name in self._stub}

    @property
    def log_size(self) -> int:
        return int(self._index["log_size"])

    def member(self, name: str) -> bytes | None:
        volume = self._index["members"].get(name)
        return None if volume is None else self._read(volume, name)

    def at_hand(self, side: str) -> dict[str, bytes]:
        """Gives all the fields of `in` or `out` if the first volume has them, and else none."""
        members = self._index["members"]
        names = [name for name in members if name.startswith(f"{side}:")]
        if any(members[name] for name in names):
            return {}
        return {name.removeprefix(f"{side}:"): self._read(0, name) for name in names}

    def log(self, start: int, end: int) -> bytes:
        """Reads the part of the log that Redis held, from `start` to `end` at most.

        It stops at the end of a piece.
        """
        number, skip = divmod(start, PIECE)
        return (self.member(f"log:{number}") or b"")[skip : skip + end - start]

    @cached_property
    def _index(self) -> dict[str, Any]:
        index: dict[str, Any] = json.loads(self._read(0, INDEX))
        if index["version"] > VERSION:
            raise GoldcageError(f"job {self._id} was made by a newer Goldcage; upgrade this one")
        return index

    def _read(self, volume: int, name: str) -> bytes:
        try:
            if not (opened := self._open) or opened[0] != volume:
                opened = self._open = volume, zipfile.ZipFile(io.BytesIO(self._fetch(volume)))
            return opened[1].read(name)
        except GoldcageError:
            raise
        except Exception:  # Each kind of damage has an exception of its own.
            raise GoldcageError(f"the archive of job {self._id} is damaged") from None

    def _fetch(self, volume: int) -> bytes:
        if not self._stub.get("in_redis"):
            return b"".join(fetch(self._connection, self._id, volume_key(self._stub, volume)))
        _, chunks = self._connection.script("read_archive", id=self._id, volume=volume)
        if not chunks:
            raise files_gone(self._id)
        return b"".join(chunks)
