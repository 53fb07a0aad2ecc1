"""What `goldcage image` does with a tenant's own images. It needs a fleet, and no root."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from goldcage_core.errors import GoldcageError
from goldcage_infra.signals import exit_on_signals
from goldcage_infra.terminal import clock, inert, print_json, print_table

if TYPE_CHECKING:
    from goldcage import Client, ImageInfo, LogChunk


def is_dockerfile(path: Path) -> bool:
    """Says whether a build's source is a folder or a Dockerfile, and not a file of packages."""
    name = path.name.lower()
    named = "dockerfile" in name or "containerfile" in name
    return path.is_dir() or (named and not name.endswith(".toml"))


def has_fleet() -> bool:
    from goldcage_core.config.settings import Settings
    from goldcage_infra.cli import private_fleet

    return not private_fleet.needed(Settings.load())


def build(
    name: str, path: Path | None, dockerfile: Path | None, tenant: str | None, **how: Any
) -> "ImageInfo":
    """Builds from a folder, a Dockerfile in its folder, or a `source`, and shows the output."""
    if path and not path.is_dir():
        path, dockerfile = path.parent, path
    exit_on_signals()  # So that the build is cancelled.
    with _client(tenant) as cage:
        return cage.build_image(name, path, dockerfile=dockerfile, on_log=_show, **how)


def listed(tenant: str | None) -> list["ImageInfo"]:
    with _client(tenant) as cage:
        return cage.images()


def find(name: str, tenant: str | None) -> "ImageInfo":
    with _client(tenant) as cage:
        return cage.image(name)


def remove(name: str, tenant: str | None, as_json: bool) -> None:
    from goldcage_core.contract.images import no_image

    with _client(tenant) as cage:
        if not cage.delete_image(name):
            raise no_image(name)
    if as_json:
        print_json({"deleted": [name], "in_use": []})
    else:
        print_table((), [(name, "deleted")])


def summary(image: "ImageInfo") -> dict[str, Any]:
    """Gives an image as JSON, with the fields of a host's image among its own."""
    found = image.model_dump(mode="json")
    return found | {"kind": "linux", "built": found["created_at"], "origin": {"source": "tenant"}}


def row(image: "ImageInfo") -> tuple[object, ...]:
    built = clock(image.created_at)
    return image.name, "linux", image.digest[:12], built, "tenant", image.user, image.workdir


def print_details(image: "ImageInfo") -> None:
    details = image.model_dump(exclude={"env"}) | {"created_at": clock(image.created_at)}
    details["expires_at"] = image.expires_at and clock(image.expires_at)
    print_table((), [*details.items(), *(("env", "=".join(each)) for each in image.env.items())])


@contextmanager
def _client(tenant: str | None) -> Iterator["Client"]:
    from goldcage import Client

    if not has_fleet():
        raise GoldcageError(
            "a tenant's images are kept by a fleet, and none was found; start `goldcage dev`, "
            "or set GOLDCAGE_URL or GOLDCAGE_REDIS_URL"
        )
    with Client(tenant=tenant or "default") as cage:
        yield cage


def _show(chunk: "LogChunk") -> None:
    lines = chunk.data.decode(errors="backslashreplace").split("\r")
    print("\r".join(map(inert, lines)), end="", file=sys.stderr, flush=True)
