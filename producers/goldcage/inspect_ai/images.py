"""The image of a sample's sandbox, which is built once for a run if the task has a Dockerfile."""

import asyncio
import logging
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from goldcage import GoldcageError, ImageInfo, ImageNotFound
from goldcage.inspect_ai import clients
from goldcage.inspect_ai.config import Config

logger = logging.getLogger(__name__)


async def options_for(config: Config) -> dict[str, Any]:
    """Gives what a tenant's image makes of a session, as Docker would start it."""
    image = None
    if config.image:
        with suppress(ImageNotFound):
            image = await clients.shared(config.tenant).image(config.image)
    elif config.dockerfile:
        builds = clients.this_run().builds
        if config not in builds:
            builds[config] = asyncio.ensure_future(_build(config, Path(config.dockerfile)))
        image = await asyncio.shield(builds[config])
    if not image:
        return {}
    return {"image": image.name, "user": image.user or "root", "cwd": image.workdir or "/"}


async def delete_built() -> None:
    """Deletes the run's images. Sessions that are kept go on without them."""
    for config, build in clients.this_run().builds.items():
        if build.cancel() or build.cancelled() or build.exception():
            continue
        try:
            await clients.shared(config.tenant).delete_image(build.result().name)
        except GoldcageError as error:
            logger.warning("Image %s is left: %s", build.result().name, error)


async def _build(config: Config, dockerfile: Path) -> ImageInfo:
    # Under a name of this run's own, which another run's edit of the task cannot replace.
    return await clients.shared(config.tenant).build_image(
        f"inspect-{secrets.token_hex(8)}",
        dockerfile.parent,
        dockerfile=dockerfile,
        profile=config.build_profile or config.profile,
        risk=config.risk,
    )
