"""From a URL to a Redis client: plain, TLS, a unix socket, Sentinel or a cluster."""

import re
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from goldcage_core.errors import ConfigError
from goldcage_core.ledger.redis.cluster import Cluster, Node, ask
from goldcage_core.ledger.redis.faults import WrongMode
from goldcage_core.ledger.redis.silence import heedful

SOCKET_TIMEOUT = 5.0
PLAIN_PREFIX = "goldcage:"

_FORMS = (
    "redis://HOST:PORT, rediss://…, unix:///PATH, redis+sentinel://HOST:PORT,…/NAME "
    "or redis+cluster://HOST:PORT,…"
)
_SEVERAL = re.compile(
    r"(?P<scheme>rediss?)\+(?P<kind>sentinel|cluster)://(?P<login>[^/?#]*@)?"
    r"(?P<hosts>[^/?#]+)(?P<path>/[^?#]*)?(?P<query>\?[^#]*)?",
    re.IGNORECASE,
)
_LEDGER_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")


class Link(NamedTuple):
    """Where a URL leads."""

    client: redis.Redis
    prefix: str = PLAIN_PREFIX
    cluster: Cluster | None = None


def address(url: str) -> str:
    """The URL without its credentials, for messages."""
    scheme, _, rest = url.partition("://")
    return f"{scheme}://{rest.partition('?')[0].rpartition('@')[2]}"


def connect(url: str, connections: int) -> Link:
    """Makes a client that has not connected yet, and never retries by itself."""
    several = _SEVERAL.fullmatch(url.strip())
    clustered = bool(several and several["kind"].lower() == "cluster")
    options: dict[str, Any] = {
        "max_connections": connections,
        "socket_timeout": SOCKET_TIMEOUT,
        "socket_connect_timeout": 3,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,
        "driver_info": None,
        "redis_connect_func": partial(_greet, clustered=clustered),
    }
    try:
        if several:
            return (_to_cluster if clustered else _through_sentinel)(several, options)
        return Link(redis.Redis.from_pool(_pool(options | _parse(url))))
    except (ValueError, TypeError, redis.RedisError):
        # The library's own message may quote the password.
        raise ConfigError(
            f"the Redis URL is not valid; write {_FORMS}, and percent-encode any password"
        ) from None


def _greet(connection: Any, clustered: bool) -> None:
    """Refuses the wrong kind of server, on which the keys would be those of another ledger.

    It also reads past the tickets that follow a TLS 1.3 handshake, which look like a stray reply.
    """
    connection.on_connect()
    try:
        said = ask(connection, "HELLO")
    except redis.ResponseError:  # A proxy, or a server that the first script will find too old.
        return
    if isinstance(said, list):
        said = dict(zip(said[::2], said[1::2], strict=False))
    if isinstance(said, dict) and (said.get(b"mode") == b"cluster") != clustered:
        raise WrongMode


def _pool(options: dict[str, Any]) -> redis.ConnectionPool:
    pool = redis.ConnectionPool(**options)
    pool.connection_class(**pool.connection_kwargs)  # Refuses an unknown option now.
    pool.connection_class = heedful(pool.connection_class)
    return pool


def _parse(url: str) -> dict[str, Any]:
    options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    return options


def _options(url: re.Match[str], database: str = "") -> dict[str, Any]:
    return _parse(f"{url['scheme'].lower()}://{url['login'] or ''}/{database}{url['query'] or ''}")


def _nodes(url: re.Match[str], port: int) -> list[Node]:
    named = [urlsplit(f"//{host.strip()}") for host in url["hosts"].split(",")]
    return [(each.hostname, each.port or port) for each in named if each.hostname]


def _to_cluster(url: re.Match[str], defaults: dict[str, Any]) -> Link:
    options, name = defaults | _options(url), (url["path"] or "").strip("/")
    name = "main" if name in ("", "0") else name  # A plain URL's usual database is no other ledger.
    if options.get("db") or not _LEDGER_NAME.fullmatch(name):
        raise ConfigError(
            "a cluster has no numbered databases; end its URL with nothing, or with /NAME: "
            "a small letter, and up to 31 more, digits, - or _"
        )
    if not (seeds := _nodes(url, 6379)):
        raise ValueError
    prefix, pool = f"{PLAIN_PREFIX}{{{name}}}:", _pool(options)
    cluster = Cluster(seeds, prefix)
    pool.connection_class = cluster.routed(pool.connection_class)
    return Link(redis.Redis.from_pool(pool), prefix, cluster)


def _through_sentinel(url: re.Match[str], defaults: dict[str, Any]) -> Link:
    name, _, database = (url["path"] or "").strip("/").partition("/")
    if not (name and (sentinels := _nodes(url, 26379))):
        raise ValueError
    options = defaults | _options(url, database)
    if options.pop("connection_class", None):
        options["ssl"] = True
    login = {field: options.pop(f"sentinel_{field}", None) for field in ("username", "password")}
    shared = {field: value for field, value in options.items() if field not in ("db", *login)}
    found = redis.Sentinel(sentinels, sentinel_kwargs=shared | login, **options)
    master: redis.Redis = found.master_for(name)
    master.connection_pool.connection_class = heedful(master.connection_pool.connection_class)
    return Link(master)
