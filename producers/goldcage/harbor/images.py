"""A task's image, which is named by what it is made from, and so is shared and never stale."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakValueDictionary

from harbor.environments.base import SandboxBuildFailedError

from goldcage import AsyncClient, BuildError, ImageInfo, ImageNotFound, LogChunk
from goldcage.adapter_tools import Limits, when_there_is_room, within_ceilings
from goldcage_core.contract.options import DAY

_turns: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()
_forced: set[tuple[str, str]] = set()
"""A forced build is made once for all of a run's trials."""


@dataclass(frozen=True)
class Origin:
    """A registry's image if there is a `source`, and otherwise the Dockerfile in `folder`."""

    folder: Path
    source: str | None
    profile: str | None
    tenant: str

    def name(self) -> str:
        """Harbor's own hash would miss an edit to a mode, a link or an empty folder."""
        digest = hashlib.sha256(repr((self.source, self.profile)).encode())
        for path in [] if self.source else sorted(self.folder.rglob("*")):
            entry = (str(path.relative_to(self.folder)), path.lstat().st_mode, _content(path))
            digest.update(ascii(entry).encode())
        return f"harbor-{digest.hexdigest()[:32]}"


async def image_for(
    cage: AsyncClient,
    origin: Origin,
    options: Limits,
    *,
    force: bool,
    on_log: Callable[[LogChunk], object],
) -> ImageInfo:
    """Finds or builds it. Trials of one run take turns, and another run builds the same again."""
    name = await asyncio.to_thread(origin.name)
    key = origin.tenant, name

    async def build(limits: Limits) -> ImageInfo:
        return await cage.build_image(
            name,
            None if origin.source else origin.folder,
            source=origin.source,
            cache=not force,
            on_log=on_log,
            **{"profile": origin.profile, **options, **limits},
        )

    async with _turns.setdefault(key, asyncio.Lock()):
        if not force or key in _forced:
            with suppress(ImageNotFound):
                return await cage.image(name)
        try:
            # Harbor cancels it at the task's own timeout, whose multiplier is not told to us.
            image = await when_there_is_room(lambda: within_ceilings({"timeout": DAY}, build))
        except BuildError as error:
            raise SandboxBuildFailedError(f"{error}\n{error.log}") from None
        if name != await asyncio.to_thread(origin.name):
            await cage.delete_image(name)
            raise SandboxBuildFailedError(f"{origin.folder} was edited during its build; run again")
        if force:
            _forced.add(key)
        return image


def _content(path: Path) -> tuple[str, bytes]:
    target = os.readlink(path) if path.is_symlink() else ""
    # A build follows no links but those that say what to do.
    followed = not target or path.name.endswith(("Dockerfile", ".dockerignore"))
    if not (followed and path.is_file()):
        return target, b""
    with path.open("rb") as file:
        return target, hashlib.file_digest(file, "sha256").digest()
