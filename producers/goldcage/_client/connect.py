"""Chooses a client's core from its arguments and the settings."""

from typing import Any

from goldcage._client.core import Core
from goldcage._client.redis_core import RedisCore
from goldcage._client.session_calls import SessionBackend
from goldcage._client.session_redis import RedisSessions
from goldcage._discovery import find_gateway
from goldcage._errors import ConfigError
from goldcage._settings import Settings


def connect(url: str | None, tenant: str, key: str | None) -> tuple[Core[Any], SessionBackend]:
    settings = Settings.load(redis_url=url)
    if gateway := find_gateway(settings, url):
        # The HTTP library is slow to load.
        from goldcage._remote.core import RemoteCore
        from goldcage._remote.sessions import RemoteSessions

        key = settings.key if key is None else key
        remote = RemoteCore(gateway, key, tenant, settings.redis_patience)
        return remote, RemoteSessions(remote)
    if key is not None:
        raise ConfigError("a key is for a gateway; give its https:// URL too, or set GOLDCAGE_URL")
    core = RedisCore.connect(settings, tenant)
    return core, RedisSessions(core)
