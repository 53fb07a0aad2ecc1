"""A tenant's own images."""

from collections.abc import Sequence
from typing import Annotated, Any, BinaryIO

from goldcage_core.contract.images import ImageInfo, image_name, no_image
from goldcage_core.contract.times import moment, moment_if
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.images import kept
from goldcage_core.ledger.images.kept import Keeper, Kept
from goldcage_core.ledger.records import EmptyIsList
from goldcage_core.ledger.redis.connection import RedisConnection

MAX_IMAGES = 5000
"""Of one tenant."""
PAGE = 100


class ImageRecord(Kept):
    """An image. Its file starts with an index of its pieces, and `sha256` is that index's hash."""

    digest: str
    size: int
    """What it takes of a disk, unpacked."""
    env: dict[str, str]
    user: str | None = None
    workdir: str | None = None
    bases: Annotated[list[str], EmptyIsList] = []
    """The operator's images that it was made from. The policy's rules on those hold for it."""

    def info(self) -> ImageInfo:
        return ImageInfo(
            **self.model_dump(include={"name", "digest", "size", "env", "user", "workdir"}),
            stored_bytes=self.stored,
            created_at=moment(self.at),
            expires_at=moment_if(self.expires),
        )


def read(found: dict[str, Any]) -> ImageRecord:
    if found["version"] > kept.VERSION:
        raise GoldcageError(f"image {found['name']!r} is from a newer Goldcage; upgrade")
    return ImageRecord.model_validate(found)


def publish(keeper: Keeper, record: ImageRecord, archive: BinaryIO) -> ImageRecord:
    """Stores an image, and then gives it its name in place of any other."""
    return keeper.keep("image", record, archive, most=MAX_IMAGES, seconds=keeper.allowance.max_keep)


class Images:
    """Finds, lists and deletes tenants' images."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    def find(self, tenant: str, name: str) -> ImageRecord | None:
        return next(iter(self._read(tenant, [name])), None)

    def get(self, tenant: str, name: str) -> ImageRecord:
        if not (record := self.find(tenant, image_name(name))):
            raise no_image(name)
        return record

    def page(self, tenant: str, after: str = "") -> tuple[list[ImageRecord], str | None]:
        """Lists some by name, and gives the `after` of the next page, if there is one."""
        names = [name for name in self._names(tenant) if name > after]
        return self._read(tenant, names[:PAGE]), names[PAGE - 1] if len(names) > PAGE else None

    def all(self, tenant: str) -> list[ImageRecord]:
        names = self._names(tenant)
        pages = (names[at : at + PAGE] for at in range(0, len(names), PAGE))
        return [record for page in pages for record in self._read(tenant, page)]

    def delete(self, tenant: str, name: str) -> bool:
        return bool(kept.find(self._connection, "image", tenant, [image_name(name)], forget=True))

    def _names(self, tenant: str) -> list[str]:
        names: Any = self._connection.call(
            lambda redis: redis.hkeys(self._connection.key("kept", "image", tenant))
        )
        return sorted(name.decode() for name in names)

    def _read(self, tenant: str, names: Sequence[str]) -> list[ImageRecord]:
        return [read(each) for each in kept.find(self._connection, "image", tenant, names)]
