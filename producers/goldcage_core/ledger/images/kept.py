"""Files that a tenant keeps in the store under a name (scripts/_kept.lua).

Each lies as the output of a job that never comes, so it is written, read and swept as one.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, Literal, TypeVar

from goldcage_core.contract.ids import new_id
from goldcage_core.errors import GoldcageError, QuotaExceeded, Unavailable
from goldcage_core.ledger.content import journal, room
from goldcage_core.ledger.content.overflow import HOLD, PIECE, outputs_of, required
from goldcage_core.ledger.content.writer import superseded
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.patience import check, patience
from goldcage_core.policy.tenants import Allowance

VERSION = 1
Kind = Literal["image", "cache"]


class Kept(Stored):
    """The record of one such file. Times are milliseconds on Redis's clock."""

    version: int = VERSION
    id: str
    name: str
    sha256: str
    stored: int
    """Its bytes in the store."""
    at: int = 0
    expires: int | None = None

    @property
    def key(self) -> str:
        return f"{outputs_of(self.id, 'kept')}0"


K = TypeVar("K", bound=Kept)


def described(file: BinaryIO) -> dict[str, Any]:
    """Gives the fields that every record has of its file, with a new id."""
    file.seek(0)
    sha256 = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return {"id": new_id(), "sha256": sha256, "stored": file.seek(0, os.SEEK_END)}


def find(
    connection: RedisConnection, kind: Kind, tenant: str, names: Sequence[str], **how: Any
) -> list[dict[str, Any]]:
    """Reads the records that there are of these names. `how` is as in scripts/kept.lua."""
    return list(connection.script("kept", kind=kind, tenant=tenant, names=names, **how)[0])


class Keeper:
    """Keeps files for the tenant of a running attempt, while the job is still that attempt's."""

    def __init__(
        self, connection: RedisConnection, job_id: str, token: str, tenant: str, limits: Allowance
    ) -> None:
        self.connection, self.tenant, self.allowance = connection, tenant, limits
        self._job_id, self._token = job_id, token

    def keep(
        self,
        kind: Kind,
        record: K,
        file: BinaryIO,
        *,
        most: int,
        most_bytes: int | None = None,
        seconds: float | None = None,
    ) -> K:
        """Stores the file and gives it its name, or else changes nothing.

        The tenant may have `most` of this kind. Raises `Overloaded` if it has no room.
        """
        connection, keep = self.connection, seconds and milliseconds(seconds)
        objects, limits = (
            required(connection, self._job_id),
            room.limits(connection, self.allowance),
        )
        args: dict[str, Any] = {
            "kind": kind,
            "record": record.model_dump(exclude_none=True),
            "keep": keep,
        }
        args |= {"job": self._job_id, "token": self._token, "most": most, "most_bytes": most_bytes}

        def ask(step: str, **more: Any) -> Any:
            (answer,) = connection.script("keep", step=step, **args, **limits, **more)
            self._check(answer, most)
            return answer

        def content() -> Iterator[bytes]:
            renewed = time.monotonic()
            file.seek(0)
            while data := file.read(PIECE):
                check()
                if time.monotonic() - renewed > HOLD / 30:
                    ask("reserve")
                    renewed = time.monotonic()
                yield data

        journal.note(connection.settings, connection.address, record.id)
        try:
            ask("reserve", first=True)
            objects.put(record.key, content())
            at = ask("commit", replicated=True)["at"]
        except BaseException:
            with suppress(GoldcageError), patience(0, fresh=True):  # Then it lapses.
                ask("drop")
            raise
        return record.model_copy(update={"at": at, "expires": keep and at + keep})

    def _check(self, answer: dict[str, Any], most: int) -> None:
        match answer["outcome"]:
            case "stale" | "cancelled":
                raise superseded(self._job_id)
            case "lapsed":
                raise Unavailable("the image was lost on its way to the store; build it again")
            case "too_many":
                raise QuotaExceeded(
                    f"tenant {self.tenant!r} has the {most:,} images that it may have; delete some"
                )
            case "no_room":
                share = self.connection.settings.max_redis_memory
                raise room.no_room(
                    answer["detail"], "the image", self.tenant, self.allowance, share
                )
