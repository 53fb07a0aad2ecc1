"""The `[egress]` table."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from goldcage_core.config.settings import Section
from goldcage_core.errors import ConfigError
from goldcage_workers.egress.indexes.source import Index


def _address(url: str) -> str:
    try:
        Index.at(url)
    except ConfigError:
        # It is not quoted, as it may hold a password.
        raise ValueError("must be an http:// or https:// address") from None
    return url.strip()


_Address = Annotated[str, AfterValidator(_address)]
_Addresses = Annotated[
    tuple[_Address, ...],
    BeforeValidator(lambda given: given.split() if isinstance(given, str) else given),
]


class EgressSettings(Section):
    """The `[egress]` table of settings."""

    table = "egress"

    ca_file: Path | None = None
    """Certificate authorities that are trusted besides the host's own."""
    idle_timeout: float = Field(default=300, gt=0, le=86_400)
    """Seconds that either side of a connection may stall."""
    pip_indexes: _Addresses = Field(default=(), repr=False)
    npm_registry: _Address | None = Field(default=None, repr=False)
    apt_sources: Path | None = None
    """A `.list` or `.sources` file. These three take the place of the host's own indexes."""
    package_files: _Addresses = Field(default=(), repr=False)
    """Further addresses, under which any `packages` grant may read."""

    @field_validator("apt_sources")
    @classmethod
    def _a_list_of_sources(cls, path: Path | None) -> Path | None:
        if path and not (path.suffix in (".list", ".sources") and path.is_file()):
            raise ValueError("must be a file whose name ends in .list or .sources")
        return path
