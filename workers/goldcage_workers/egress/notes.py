"""What a snapshot keeps of a proxy, for the proxy of a sandbox that is restored from it."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.errors import ConfigError
from goldcage_workers.egress.packages import Link
from goldcage_workers.egress.tally import Totals


class Notes(BaseModel, frozen=True, defer_build=True):
    """The stored form. With its defaults, it is that of a sandbox which has no past."""

    version: Literal[1] = 1
    root: str | None = Field(default=None, repr=False)
    """The key and certificate of the authority that the sandbox trusts."""
    placeholders: dict[str, list[str]] = Field(default={}, repr=False)
    totals: Totals = Totals()
    links: list[Link] = Field(default=[], repr=False)

    @classmethod
    def read(cls, stored: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(stored)
        except ValidationError:  # Its message would quote the key.
            raise ConfigError(
                "this worker cannot read what the snapshot says of its proxy; "
                "upgrade it to the release that saved the snapshot"
            ) from None
