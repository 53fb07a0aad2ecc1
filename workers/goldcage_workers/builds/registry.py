"""Pulls images with skopeo, which runs on the host with the operator's credentials."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, Field, ValidationError

from goldcage_core.dockerfile.references import Reference
from goldcage_core.dockerfile.stages import ARCHITECTURE
from goldcage_core.explain import quote
from goldcage_workers.builds.archives import apply_layer
from goldcage_workers.builds.workspace import ToolFailed, Workspace
from goldcage_workers.images.files import make_folder

SKOPEO = "skopeo"
MAX_LAYERS = 256

_Digest = Annotated[str, Field(pattern="^sha256:[0-9a-f]{64}$")]
_Text = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=128 << 10)]
_Model = TypeVar("_Model", bound=BaseModel)


class _Platform(BaseModel):
    os: str = ""
    architecture: str = ""

    @property
    def is_ours(self) -> bool:
        return (self.os, self.architecture) == ("linux", ARCHITECTURE)


class _Descriptor(BaseModel):
    digest: _Digest
    size: int = 0
    platform: _Platform = _Platform()


class _Manifest(BaseModel):
    """An image's manifest, or an index of those for several platforms."""

    manifests: list[_Descriptor] | None = None
    config: _Descriptor | None = None
    layers: list[_Descriptor] = Field(default=[], max_length=MAX_LAYERS)


class Settings(BaseModel):
    """What a pulled image says of itself."""

    env: list[_Text] | None = Field(default=None, alias="Env", max_length=1000)
    user: _Text | None = Field(default=None, alias="User")
    workdir: _Text | None = Field(default=None, alias="WorkingDir")
    shell: list[_Text] | None = Field(default=None, alias="Shell", max_length=100)
    triggers: list[str] | None = Field(default=None, alias="OnBuild")


class _Config(_Platform):
    config: Settings | None = None


@dataclass(frozen=True)
class Pinned:
    """One platform's image in a registry, by its digest."""

    reference: Reference
    size: int
    """Of its download, as its manifest says."""
    settings: Settings


def pin(reference: Reference, workspace: Workspace) -> Pinned:
    """Asks the registry what a reference, with an allowed host, means now."""
    # skopeo takes a tag or a digest, but not both.
    wanted = replace(reference, tag=None) if reference.digest else reference
    manifest, digest = _manifest(wanted, workspace)
    if manifest.manifests is not None:
        ours = next((each for each in manifest.manifests if each.platform.is_ours), None)
        if ours is None:
            raise _other_platform(reference)
        manifest, digest = _manifest(replace(wanted, tag=None, digest=ours.digest), workspace)
    if manifest.config is None or manifest.manifests is not None:
        raise ValueError(f"{reference} is in an old or unknown format; push it again")
    exact = replace(wanted, tag=None, digest=digest)
    config = _read(_Config, _inspect(exact, workspace, "--config"))
    if not config.is_ours:
        raise _other_platform(reference)
    size = sum(max(each.size, 0) for each in manifest.layers)
    return Pinned(exact, size, config.config or Settings())


def pull(pinned: Pinned, workspace: Workspace) -> Path:
    """Gives a new folder with the image's files."""
    workspace.take(pinned.size)
    folder, counted = workspace.new("pull"), pinned.size

    def count() -> None:
        nonlocal counted
        with suppress(FileNotFoundError):
            size = sum(entry.stat().st_size for entry in os.scandir(folder))
            workspace.take(max(0, size - counted))
            counted = max(size, counted)

    argv = ["copy", "--quiet", "--remove-signatures", "--dest-decompress"]
    with _explained(pinned.reference):
        workspace.run([SKOPEO, *argv, f"docker://{pinned.reference}", f"dir:{folder}"], count)
    make_folder(rootfs := workspace.new("rootfs"))
    for layer in _read(_Manifest, (folder / "manifest.json").read_bytes()).layers:
        apply_layer(folder / layer.digest.removeprefix("sha256:"), rootfs, workspace)
    shutil.rmtree(folder)
    return rootfs


def _inspect(reference: Reference, workspace: Workspace, *flags: str) -> bytes:
    """skopeo refuses a manifest or a configuration of over 4 MiB."""
    with _explained(reference):
        return workspace.run([SKOPEO, "inspect", "--raw", *flags, f"docker://{reference}"])


def _manifest(reference: Reference, workspace: Workspace) -> tuple[_Manifest, str]:
    raw = _inspect(reference, workspace)
    digest = f"sha256:{hashlib.sha256(raw).hexdigest()}"
    if reference.digest not in (None, digest):
        raise ValueError(f"{reference} does not match its digest; push it again")
    manifest = _read(_Manifest, raw)
    json.loads(raw, object_pairs_hook=partial(_check_keys, reference))
    return manifest, digest


def _check_keys(reference: Reference, pairs: list[tuple[str, object]]) -> None:
    """Refuses addresses, which skopeo would fetch layers from, on the host and whatever the policy.

    Go reads a key in any letter case, and merges those that repeat, so this looks at them all.
    """
    for key, value in pairs:
        if key.casefold() == "urls" and value:
            raise ValueError(f"{reference} has layers outside its registry; push it with them all")
        if key.casefold() == "manifests" and key != "manifests":
            raise ValueError(f"{reference} is in an old or unknown format; push it again")


def _read(model: type[_Model], raw: bytes) -> _Model:
    try:
        return model.model_validate_json(raw)
    except ValidationError as error:
        where = ".".join(map(str, error.errors()[0]["loc"])) or "its start"
        raise ValueError(
            f"the image's description is not valid at {quote(where)}; push it again"
        ) from None


def _other_platform(reference: Reference) -> ValueError:
    return ValueError(
        f"{reference} is not for linux/{ARCHITECTURE}, as this worker is; use another"
    )


@contextmanager
def _explained(reference: Reference) -> Iterator[None]:
    try:
        yield
    except ToolFailed as error:
        # The start of skopeo's line is its log's fields, and the steps that led to the cause.
        cause = ": ".join(re.sub(r'^.*? msg="|"$|\\', "", str(error)).split(": ")[-2:])
        raise ValueError(f"cannot pull {reference}: {cause}") from None
