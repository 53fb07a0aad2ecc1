"""A snapshot on its way into the store (scripts/snapshot_save.lua).

Nothing is uploaded before the ledger has charged for it. So whatever a killed worker leaves is
known, and is swept when its draft lapses.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from goldcage_core.contract.ids import new_id
from goldcage_core.contract.options import DAY
from goldcage_core.errors import (
    ConfigError,
    GoldcageError,
    ImageNotFound,
    QuotaExceeded,
    Unavailable,
)
from goldcage_core.ledger.content import journal, room
from goldcage_core.ledger.content.writer import superseded
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.snapshots.records import SnapshotFacts, SnapshotRecord, read
from goldcage_core.objectstore import ObjectStore
from goldcage_core.patience import patience
from goldcage_core.policy.tenants import Allowance

MAX_SNAPSHOTS = 10_000
"""Of one tenant, not counting saved states."""
USUAL_KEEP = 30 * DAY
NOBODY = ""
"""The tenant of the disks that snapshots of all tenants refer to."""


def key_of(part: str) -> str:
    """Names a manifest or a pack in the store. It is swept as a job's folder is."""
    return f"jobs/{part}/snapshot"


def store_of(connection: RedisConnection) -> ObjectStore:
    if not connection.objects:
        raise ConfigError(
            "snapshots are kept in a store, and this worker has none; set GOLDCAGE_STORE"
        )
    return connection.objects


def spoil(connection: RedisConnection, snapshot_id: str, part: str) -> None:
    """Keeps later saves from relying on a part that was found damaged."""
    with suppress(GoldcageError):
        connection.script("snapshot_save", step="spoil", id=snapshot_id, part=part, patience=0)


def has_disk(connection: RedisConnection, digest: str) -> bool:
    """Says whether a disk is stored. If it is, it stays for a day at least."""
    (answer,) = connection.script("snapshot_save", step="disk", id=digest)
    return bool(answer["outcome"] == "ok")


class Draft:
    """One save: `begin`, a `put` for each part, `seal`, and then `commit` or `abandon`."""

    def __init__(
        self,
        connection: RedisConnection,
        facts: SnapshotFacts,
        allowance: Allowance,
        *,
        hidden: bool = False,
    ) -> None:
        self.id = new_id()
        self._connection, self._allowance, self._tenant = connection, allowance, facts.tenant
        given = facts.model_dump(include=set(SnapshotFacts.model_fields))
        self._record = SnapshotRecord(**given, id=self.id, hidden=hidden)
        self._parts: list[str] = []

    def begin(self, packs: Collection[str] = ()) -> set[str]:
        """Refers to the packs of earlier snapshots that it needs, and gives those that are gone."""
        record = self._record.model_dump(mode="json", exclude_none=True, exclude={"sha256"})
        return set(self._ask("begin", record=record, packs=list(packs))["gone"])

    def put(self, part: str, content: bytes) -> None:
        """Charges for a pack, or for the manifest under the snapshot's own id, and uploads it."""
        connection = self._connection
        self._parts.append(part)
        journal.note(connection.settings, connection.address, part)
        self._ask("add", part=part, size=len(content))
        store_of(connection).put(key_of(part), [content])

    def seal(self, sha256: str, size: int) -> SnapshotRecord:
        """Notes that all is in the store. `sha256` is the manifest's."""
        # Replicated, so that a commit which a failover loses can be repeated.
        return read(self._ask("seal", sha256=sha256, size=size, replicated=True)["record"])

    def commit(
        self,
        name: str | None = None,
        keep: float | None = None,
        fence: tuple[str, str] | None = None,
    ) -> SnapshotRecord:
        """Makes it one that can be found. `fence` is a job's id and its attempt's token."""
        if keep is None:
            keep = min(USUAL_KEEP, self._allowance.max_keep or USUAL_KEEP)
        self._allowance.check_keep(keep)
        job, token = fence or (None, None)
        answer = self._ask(
            "commit", named=name, keep=milliseconds(keep), job=job, token=token, replicated=True
        )
        return read(answer["record"])

    def abandon(self) -> None:
        """Frees what it stored, unless it was committed. With Redis away, it lapses instead."""
        with suppress(GoldcageError), patience(0, fresh=True):
            self._ask("abandon", parts=self._parts)

    def _ask(self, step: str, **args: Any) -> Any:
        limits = room.limits(self._connection, self._allowance)
        (answer,) = self._connection.script(
            "snapshot_save", step=step, id=self.id, most=MAX_SNAPSHOTS, **limits, **args
        )
        match answer["outcome"]:
            case "stale":
                raise superseded(args["job"])
            case "lapsed" | "no_disk":
                raise Unavailable("the snapshot was lost on its way to the store; take it again")
            case "no_image":
                raise ImageNotFound(
                    f"the session's image {self._record.image!r} was deleted or replaced, so "
                    "nothing could restore it; download its files, or save it as an image"
                )
            case "too_many":
                raise QuotaExceeded(
                    f"tenant {self._tenant!r} has the {MAX_SNAPSHOTS:,} snapshots that it may "
                    "have; delete some"
                )
            case "no_room":
                share = self._connection.settings.max_redis_memory
                raise room.no_room(
                    answer["detail"], "the snapshot", self._tenant, self._allowance, share
                )
        return answer
