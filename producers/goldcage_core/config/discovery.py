"""Finds the fleet: the configured gateway or Redis, or else the running `goldcage dev`."""

import json
import os
from contextlib import suppress

from goldcage_core.config import embedded
from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError

FIRST_CONTACT = 1.0
"""Seconds of patience with a Redis that has never answered: it is more likely absent than busy."""


def find_gateway(settings: Settings, given: str | None = None) -> str | None:
    """The gateway that a client should use, if any. A URL that its caller gave comes first."""
    if given is None:
        return settings.url
    return given if given.strip().lower().startswith(("http:", "https:")) else None


def find_url(settings: Settings) -> str | None:
    if settings.redis_url:
        return settings.redis_url
    path = settings.home / "dev.json"
    try:
        dev = json.loads(path.read_bytes())
        return str(dev["redis_url"]) if _alive(dev["pid"]) else None
    except PermissionError:
        raise ConfigError(
            f"{path} belongs to another user's `goldcage dev`; "
            "run as that user, or set GOLDCAGE_REDIS_URL"
        ) from None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def require_url(settings: Settings) -> str:
    if url := find_url(settings):
        return url
    raise ConfigError("no fleet found; start `goldcage dev`, or set GOLDCAGE_REDIS_URL")


def find_store(settings: Settings) -> str | None:
    """The configured store, or else that of the embedded fleet which the settings lead to."""
    if settings.store:
        return settings.store
    try:
        name = embedded.name_in(find_url(settings) or "")
    except ConfigError:  # It is for whatever needs Redis to say so.
        return None
    if not name:
        return None
    with suppress(OSError):
        return os.fsdecode(embedded.store_note(name).read_bytes())
    # A client may be made before `goldcage dev` starts, or while it starts again.
    if name == embedded.durable_name(settings.home, embedded.DEV):
        return str(embedded.stores_in(settings.home) / embedded.DEV)
    return None


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:  # Started with sudo.
        pass
    return True
