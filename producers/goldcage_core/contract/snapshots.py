"""A snapshot, as its callers see it."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.tolerance import ReportedRisk
from goldcage_core.errors import SnapshotNotFound
from goldcage_core.explain import quote


class Snapshot(BaseModel):
    """A saved session, from which sessions and jobs can start."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    id: str
    name: str | None
    """None if it was given none, or a later snapshot has taken it."""
    session: str
    """The session that it was taken of."""
    parent: str | None
    """The snapshot that its session started from, or that was last taken of it."""
    risk: ReportedRisk
    """The least risk at which it is restored."""
    runtime: str
    image: str
    profile: str | None
    memory_mb: int
    cpus: float
    disk_mb: int
    memory: bool
    """Whether it has the memory and processes. If not, it has the files alone."""
    size: int
    """The bytes of its memory and changed files, not counting zeros."""
    stored_bytes: int
    """The bytes that taking it added to its tenant's storage. It shares the rest with others."""
    created_at: datetime
    expires_at: datetime | None


def no_snapshot(id_or_name: object) -> SnapshotNotFound:
    """Makes the error for an id or a name that stands for none of the tenant's snapshots."""
    return SnapshotNotFound(
        f"no snapshot {quote(id_or_name)}: the id or name is wrong, "
        "or it was deleted or is past its `keep`"
    )
