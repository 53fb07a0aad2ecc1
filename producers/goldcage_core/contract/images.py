"""A tenant's image, as its callers see it."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from goldcage_core.contract.options import check_name
from goldcage_core.errors import ImageNotFound, InvalidAction


class ImageInfo(BaseModel):
    """One of a tenant's own images."""

    model_config = ConfigDict(frozen=True, defer_build=True, use_attribute_docstrings=True)

    name: str
    digest: str
    """What `Result.image` says for a job that ran on it."""
    size: int
    """The bytes that it takes of a worker's disk."""
    stored_bytes: int
    """The bytes that it counts for in its tenant's storage."""
    env: dict[str, str]
    user: str | None
    """Its Dockerfile's USER. It is no default: give it as the option `user`."""
    workdir: str | None
    """Its Dockerfile's WORKDIR. Give it as the option `cwd`."""
    created_at: datetime
    expires_at: datetime | None
    """When its tenant's `max_keep` ends it."""


def image_name(name: str) -> str:
    """Gives the name back if a tenant's image may have it."""
    try:
        check_name(name)
    except ValueError as error:
        raise InvalidAction(str(error), field="name") from None
    if name == "base":
        raise InvalidAction("'base' is always the operator's image; use another", field="name")
    return name


def no_image(name: str) -> ImageNotFound:
    return ImageNotFound(f"the tenant has no image {name!r}; build it, or correct the name")
