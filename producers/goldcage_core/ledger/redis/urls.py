"""From a URL to a Redis client: plain, TLS, a unix socket or Sentinel."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from goldcage_core.errors import ConfigError
from goldcage_core.ledger.redis.silence import heedful

SOCKET_TIMEOUT = 5.0
_SENTINEL_SCHEMES = {"redis+sentinel": "redis", "rediss+sentinel": "rediss"}
_FORMS = "redis://HOST:PORT, rediss://…, unix:///PATH or redis+sentinel://HOST:PORT,…/NAME"


def address(url: str) -> str:
    """The URL without its credentials, for messages."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"


def connect(url: str, connections: int) -> redis.Redis:
    """A client that has not connected yet, and never retries by itself."""
    options: dict[str, Any] = {
        "max_connections": connections,
        "socket_timeout": SOCKET_TIMEOUT,
        "socket_connect_timeout": 3,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "driver_info": None,
    }
    try:
        scheme = urlsplit(url).scheme
        if scheme.startswith("rediss"):
            options["redis_connect_func"] = _greet_over_tls
        if scheme in _SENTINEL_SCHEMES:
            return _through_sentinel(url, options)
        pool = redis.ConnectionPool(**options | _parse(url))
        pool.connection_class(**pool.connection_kwargs)  # Refuses an unknown option now.
        pool.connection_class = heedful(pool.connection_class)
        return redis.Redis.from_pool(pool)
    except (ValueError, TypeError, redis.RedisError):
        # The library's own message may quote the password.
        raise ConfigError(
            f"the Redis URL is not valid; write {_FORMS}, and percent-encode any password"
        ) from None


def _greet_over_tls(connection: Any) -> None:
    """Reads past the tickets that follow a TLS 1.3 handshake, which look like a stray reply."""
    connection.on_connect()
    connection.send_command("PING", check_health=False)
    with suppress(redis.ResponseError):  # Any reply will do.
        connection.read_response()


def _parse(url: str) -> dict[str, Any]:
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    return options


def _through_sentinel(url: str, defaults: dict[str, Any]) -> redis.Redis:
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    name, _, database = parts.path.strip("/").partition("/")
    if not (hosts and name):
        raise ValueError
    scheme = _SENTINEL_SCHEMES[parts.scheme]
    options = defaults | _parse(f"{scheme}://{credentials}{at}/{database}?{parts.query}")
    if options.pop("connection_class", None):
        options["ssl"] = True
    login = {field: options.pop(f"sentinel_{field}", None) for field in ("username", "password")}
    shared = {field: value for field, value in options.items() if field not in ("db", *login)}
    sentinels = [urlsplit(f"//{host}") for host in hosts.split(",")]
    found = redis.Sentinel(
        [(each.hostname or "", each.port or 26379) for each in sentinels],
        sentinel_kwargs=shared | login,
        **options,
    )
    master: redis.Redis = found.master_for(name)
    master.connection_pool.connection_class = heedful(master.connection_pool.connection_class)
    return master
