"""The operator's images in the store: pushing them, listing them and withdrawing them."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.errors import HostError
from goldcage_core.explain import nearest, quote
from goldcage_core.objectstore import Missing, ObjectStore
from goldcage_core.objectstore.base import CHUNK
from goldcage_workers.images import stored
from goldcage_workers.images.erofs.trees import Packed
from goldcage_workers.images.files import size_of
from goldcage_workers.images.image import BASE, Image, Kind, Manifest, check_name

log = logging.getLogger(__name__)

_NAMES = "images/names/"
_Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Pushed(BaseModel):
    """The manifest of an image in the store."""

    version: Literal[1, 2]
    """1 if its stored file is a tar archive under gzip, and 2 if it is as in `stored`."""
    digest: _Digest
    archive: _Digest
    """The hash that names its stored file. The field and the key keep their first names."""
    size: int = Field(ge=0)
    """Of its files, unpacked."""
    kind: Kind
    env: dict[str, str]
    user: str | None = None
    workdir: str | None = None

    @property
    def manifest(self) -> Manifest:
        return Manifest(self.env, self.kind, user=self.user, workdir=self.workdir)

    def key(self, name: str) -> str:
        return f"images/archives/{name}/{self.archive}.{'tar.gz' if self.version == 1 else 'v2'}"


Catalogue = Mapping[str, tuple[str, Pushed]]
"""Each pushed image's manifest, after the store's stamp of it."""


def push(objects: ObjectStore, image: Image) -> None:
    """Uploads an image to the store.

    The name is written last, so a worker sees a whole image or none.
    """
    env, user, workdir = dict(image.env), image.user, image.workdir
    with (
        tempfile.TemporaryFile(dir=image.folder) as packed,
        tempfile.TemporaryFile(dir=image.folder) as file,
    ):
        stored.pack(image.rootfs, packed)
        pushed = Pushed(
            version=2,
            digest=image.digest,
            archive=stored.write(packed, file),
            size=size_of(image.rootfs),
            kind=image.kind,
            env=env,
            user=user,
            workdir=workdir,
        )
        if pushed.manifest.digest(Packed(packed.fileno())) != image.digest:
            raise HostError(
                f"image {quote(image.name)} has changed since it was built; "
                "remove it, and build it again"
            )
        file.seek(0)
        objects.put(pushed.key(image.name), iter(partial(file.read, CHUNK), b""), replace=True)
    manifest = pushed.model_dump_json(exclude_none=True).encode()
    objects.put(f"{_NAMES}{image.name}/manifest.json", [manifest], replace=True)


def withdraw(objects: ObjectStore, name: str) -> None:
    if name not in (names := [key.split("/")[2] for key, _ in objects.list(_NAMES)]):
        raise HostError(f"no image {quote(name)} was pushed; {nearest(name, names)}")
    objects.remove(f"{_NAMES}{name}/")
    objects.remove(f"images/archives/{name}/")


def catalogue(objects: ObjectStore, before: Catalogue) -> Iterator[tuple[str, tuple[str, Pushed]]]:
    """Lists what is pushed, and reads only the manifests that have changed since `before`."""
    for key, stamp in objects.list(_NAMES):
        name = key.split("/")[2]
        known = before.get(name)
        try:
            check_name(name)
            if not known or known[0] != stamp:
                known = stamp, Pushed.model_validate_json(b"".join(objects.get(key)))
        except (Missing, HostError, ValidationError):
            log.warning("a pushed image is damaged or too new", extra={"image": name})
            continue
        if name != BASE:
            yield name, known
