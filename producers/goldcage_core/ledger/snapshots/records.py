"""A snapshot's record, and the calls that find, list and delete snapshots (_snapshots.lua)."""

from collections.abc import Collection
from typing import Annotated, Any

from pydantic import Field

from goldcage_core.contract.options import USUAL_CWD, USUAL_PROCESSES, USUAL_USER, check_name
from goldcage_core.contract.snapshots import Snapshot, no_snapshot
from goldcage_core.contract.times import moment, moment_if
from goldcage_core.contract.tolerance import ReportedRisk
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.images.records import ImageRecord
from goldcage_core.ledger.paging import RECORDS, Page, check_page, every
from goldcage_core.ledger.records import EmptyIsList, Stored
from goldcage_core.ledger.redis.connection import RedisConnection

VERSION = 1


class SnapshotFacts(Stored):
    """What a worker says of the session that it saves."""

    tenant: str
    session: str
    parent: str | None = None
    """The snapshot, not hidden, that the session started from or that was last taken of it."""
    risk: ReportedRisk
    runtime: str
    image: str
    profile: str | None = None
    memory_mb: int
    cpus: float
    disk_mb: int
    max_processes: int = USUAL_PROCESSES
    user: str = USUAL_USER
    cwd: str = USUAL_CWD
    memory: bool
    """Whether it has a memory image."""
    moving: bool = False
    """Whether it is saved only to move its session. Then no quota refuses it or counts it."""
    other_user: bool = False
    """Whether its session had run anything as another user than `sandbox`."""
    own_image: bool = False
    """Whether `image` names one of the tenant's."""
    image_record: ImageRecord | None = None
    """That image as it was. Its file stays in the store for as long as the snapshot does."""
    bases: Annotated[list[str], EmptyIsList] = []
    """The operator's images that the tenant's was made from."""
    disks: dict[str, str] = Field(default_factory=dict)
    """The digests of the stored disks that its memory image needs, by the runtime's names."""


class SnapshotRecord(SnapshotFacts):
    """The truth about a snapshot. Times are milliseconds on Redis's clock."""

    version: int = VERSION
    id: str
    name: str | None = None
    hidden: bool = False
    """Whether it is a session's saved state, which no caller can name."""
    sha256: str = ""
    """Of its manifest."""
    size: int = 0
    stored: int = 0
    """The bytes that saving it added to the store."""
    at: int = 0
    expires: int | None = None

    def info(self) -> Snapshot:
        """Gives the snapshot as callers see it."""
        times = {"created_at": moment(self.at), "expires_at": moment_if(self.expires)}
        return Snapshot.model_validate(vars(self) | times | {"stored_bytes": self.stored})


def read(found: dict[str, Any]) -> SnapshotRecord:
    if found["version"] > VERSION:
        raise GoldcageError(f"snapshot {found['id']} is from a newer Goldcage; upgrade this one")
    return SnapshotRecord.model_validate(found)


class Snapshots:
    """Finds, lists and deletes tenants' snapshots."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def find(self, tenant: str, id_or_name: str, *, hidden: bool = False) -> SnapshotRecord | None:
        found = self._one("find", tenant, id_or_name, hidden=hidden)
        return read(found) if found else None

    def get(self, tenant: str, id_or_name: str, *, hidden: bool = False) -> SnapshotRecord:
        """Raises `SnapshotNotFound`. With `hidden`, it finds sessions' saved states too."""
        if not (record := self.find(tenant, id_or_name, hidden=hidden)):
            raise no_snapshot(id_or_name)
        return record

    def page(
        self, tenant: str | None, *, before: str | None = None, limit: int = RECORDS
    ) -> Page[SnapshotRecord]:
        """Lists some of a tenant's, or of all tenants', newest first."""
        check_page(before, limit)
        (answer,) = self._connection.script(
            "snapshots", step="list", tenant=tenant, before=before, limit=limit
        )
        return Page([read(each) for each in answer["records"]], answer.get("before"))

    def all(self, tenant: str | None) -> list[SnapshotRecord]:
        return list(every(self.page, tenant=tenant))

    def delete(self, tenant: str, id_or_name: str) -> bool:
        """Says whether there was one. Its copies and later snapshots are unharmed."""
        return bool(self._one("delete", tenant, id_or_name))

    def existing(self, ids: Collection[str], patience: float | None = None) -> set[str]:
        """Gives those of the ids that are still snapshots', hidden or being saved included."""
        (found,) = self._connection.script(
            "snapshots", step="existing", ids=list(ids), patience=patience
        )
        return set(found)

    def _one(self, step: str, tenant: str, id_or_name: str, **more: Any) -> Any:
        try:
            check_name(id_or_name)
        except ValueError:
            return None
        return self._connection.script(
            "snapshots", step=step, tenant=tenant, id=id_or_name, **more
        )[0]
