"""Chooses a client's backend from its arguments and the settings."""

from typing import Any

from goldcage._backends.base import Backend
from goldcage._backends.sessions import SessionBackend
from goldcage_core.config.discovery import find_gateway
from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError


def connect(url: str | None, tenant: str, key: str | None) -> tuple[Backend[Any], SessionBackend]:
    """Makes the backends for jobs and for sessions. Only the chosen transport is loaded."""
    settings = Settings.load(redis_url=url)
    if gateway := find_gateway(settings, url):
        from goldcage._backends.http.backend import HttpBackend
        from goldcage._backends.http.sessions import HttpSessions

        key = settings.key if key is None else key
        http = HttpBackend(gateway, key, tenant, settings.redis_patience)
        return http, HttpSessions(http)
    if key is not None:
        raise ConfigError("a key is for a gateway; give its https:// URL too, or set GOLDCAGE_URL")

    from goldcage._backends.redis.backend import RedisBackend
    from goldcage._backends.redis.sessions import RedisSessions

    backend = RedisBackend.connect(settings, tenant)
    return backend, RedisSessions(backend)
