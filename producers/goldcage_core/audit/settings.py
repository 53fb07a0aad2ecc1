"""The `[audit]` table of settings."""

from pathlib import Path
from typing import ClassVar

from pydantic import Field

from goldcage_core.audit.archive import Folder
from goldcage_core.audit.stored import StoredArchive
from goldcage_core.config.settings import Section, Settings
from goldcage_core.errors import ConfigError
from goldcage_core.objectstore import open_store


class AuditSettings(Section):
    """Where the audit log is written and archived."""

    table: ClassVar[str] = "audit"

    spool: Path | None = None
    archive: Path | None = None
    segment_mb: float = Field(default=16, gt=0, le=1024)
    segment_seconds: float = Field(default=300, gt=0)
    """The longest that an entry stays on its writer's disk alone."""

    def places(self, home: Path) -> tuple[Folder, Folder]:
        """The spool and the archive."""
        spool = self.spool or home / "audit" / "spool"
        archive = self.archive or home / "audit" / "archive"
        if archive.resolve().is_relative_to(spool.resolve()):
            raise ConfigError(f"the audit archive cannot be in the spool, {spool}; move it")
        return Folder(spool.absolute()), Folder(archive.absolute())

    def stored(self, settings: Settings) -> StoredArchive | None:
        """The store takes the place of the archive, unless that is set.

        An embedded fleet's default store never does, as the log outlasts any one fleet.
        """
        store = None if self.archive or not settings.store else open_store(settings)
        return StoredArchive(store) if store else None
