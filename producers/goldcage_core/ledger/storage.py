"""Shows how much room Redis and the store have and who holds it, and frees a tenant's."""

from collections import Counter
from typing import Any

from goldcage_core.contract.images import ImageInfo
from goldcage_core.contract.options import check_name
from goldcage_core.contract.snapshots import Snapshot
from goldcage_core.errors import InvalidAction
from goldcage_core.ledger.images.kept import Kept
from goldcage_core.ledger.images.records import Images
from goldcage_core.ledger.records import Stored
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.snapshots.records import Snapshots

ROUND = 100
"""Jobs and uploads that one script removes."""
NEARLY_FULL = 0.01
"""The share of its capacity under which the free room of Redis or the store is a problem."""


class Room(Stored):
    """The room of Redis or of the store, in bytes."""

    capacity: int | None = None
    """What tenants may fill. None for a store that has no end, as S3 has none."""
    used: int = 0
    reserved: int = 0
    """Set aside for what running jobs may yet write."""
    free: int | None = None
    """What is left until new jobs are refused."""

    @property
    def full(self) -> bool:
        return self.free is not None and self.free <= NEARLY_FULL * (self.capacity or 0)


class Holder(Stored):
    """What one tenant holds."""

    tenant: str
    redis_bytes: int = 0
    store_bytes: int = 0
    reserved_bytes: int = 0
    waiting: int = 0
    """Its jobs that wait for room."""


class StorageStanding(Stored):
    """How Redis's and the store's room stands."""

    redis: Room
    store: Room | None = None
    """None if the fleet has no store."""
    holders: list[Holder] = []
    """The largest first."""
    waiting: int = 0
    """All the jobs that wait for room."""

    @property
    def problem(self) -> str | None:
        """Says what has no room left for any tenant, if anything. It names no tenant."""
        for name, room in (("Redis", self.redis), ("the store", self.store)):
            if room and room.full:
                return f"{name} is full; `goldcage storage` shows who holds it"
        return None


class HeldUpload(Stored):
    """An upload, as it is listed."""

    id: str
    size: int
    expires: int


class Freed(Stored):
    """What freeing a tenant's storage did."""

    jobs: int = 0
    uploads: int = 0
    images: int = 0
    snapshots: int = 0
    batches: int = 0
    bytes: int = 0
    cancelled: int = 0
    unfinished: int = 0
    """Jobs that were left, as they are queued or running."""


class Storage:
    """Reads and frees what tenants store."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def standing(
        self, holders: int = 10, patience: float | None = None, *, tenant: str | None = None
    ) -> StorageStanding:
        """Reads the room, with its largest `holders`, or else with `tenant` alone."""
        (answer,) = self._connection.script(
            "storage",
            holders=holders,
            tenant=tenant and _checked(tenant),
            store=self._connection.objects is not None,
            max_memory=self._connection.settings.max_redis_memory,
            patience=patience,
        )
        return StorageStanding.model_validate(answer | {"holders": list(answer["holders"])})

    def uploads(self, tenant: str) -> list[HeldUpload]:
        """Lists a tenant's uploads, the soonest to expire first."""
        (found,) = self._connection.script("uploads", tenant=_checked(tenant))
        return [HeldUpload.model_validate(each) for each in found]

    def images(self, tenant: str) -> list[ImageInfo]:
        return [each.info() for each in Images(self._connection).all(_checked(tenant))]

    def snapshots(self, tenant: str) -> list[Snapshot]:
        return [each.info() for each in Snapshots(self._connection).all(_checked(tenant))]

    def saved_sessions(self, tenant: str) -> int:
        """Counts a tenant's sessions that have a saved state."""
        name = self._connection.key("index", "saved", _checked(tenant))
        count: Any = self._connection.call(lambda redis: redis.zcard(name))
        return int(count)

    def cached_bytes(self, tenant: str) -> int:
        """Sums a tenant's build cache."""
        name = self._connection.key("kept", "cache", _checked(tenant))
        entries: Any = self._connection.call(lambda redis: redis.hvals(name))
        return sum(Kept.model_validate_json(each).stored for each in entries)

    def free(self, tenant: str, *, cancel: bool = False) -> Freed:
        """Deletes a tenant's finished jobs, uploads, snapshots, images, ended sessions and batches.

        With `cancel`, its unfinished jobs are cancelled and its sessions closed first.
        """
        counts: Counter[str] = Counter()
        after = 0
        while True:
            (answer,) = self._connection.script(
                "free", tenant=_checked(tenant), cancel=cancel, after=after, limit=ROUND
            )
            counts.update(answer["counts"])
            if not answer["more"]:
                return Freed.model_validate(counts)
            after = answer["after"]


def _checked(tenant: str) -> str:
    try:
        return check_name(tenant)
    except ValueError as error:
        raise InvalidAction(str(error), field="tenant") from None
