"""Puts the errors of Redis's library into our words, and says which of them will pass."""

import redis
from redis import exceptions

from goldcage_core.errors import ConfigError, GoldcageError, Overloaded, Unavailable

_PASSING = (
    *("BUSY", "MISCONF", "NOREPLICAS", "UNBLOCKED", "LOADING", "READONLY"),
    "WAIT cannot be used with replica",
)
_UNTRUSTED = "CERTIFICATE_VERIFY_FAILED"


class WrongMode(redis.RedisError):
    """A cluster's node answered a plain URL, or a plain server a cluster's URL."""


def is_absence(error: redis.RedisError) -> bool:
    """Whether the server is away, and has not turned us down."""
    if isinstance(error, exceptions.AuthenticationError) or _UNTRUSTED in str(error):
        return False
    away = (redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError)
    return isinstance(error, (*away, exceptions.MasterDownError)) or str(error).startswith(_PASSING)


def explain(error: redis.RedisError, address: str) -> GoldcageError:
    where, text = f"Redis at {address}", " ".join(str(error).split())
    if found := _of_a_cluster(error, address, text):
        return found
    if isinstance(error, exceptions.AuthenticationError):
        scheme = address.partition(":")[0].replace("unix", "redis")
        return ConfigError(
            f"{where} refused the password; put the right user and password in "
            f"GOLDCAGE_REDIS_URL, as {scheme}://USER:PASSWORD@HOST"
        )
    if isinstance(error, exceptions.NoPermissionError) or "user executing the script" in text:
        return ConfigError(f"{where} denied a command ({text[:120]}); widen the user's ACL")
    if _UNTRUSTED in text:
        return ConfigError(
            f"the certificate of {where} is not trusted or names another host; "
            "add ?ssl_ca_certs=FILE to the URL"
        )
    if isinstance(error, exceptions.OutOfMemoryError):
        full = "is out of memory; raise its maxmemory, or delete jobs"
        return Overloaded(f"{where} {full}").publicly(f"Redis {full}")
    if is_absence(error):
        return Unavailable(
            f"cannot reach {where} ({text[:160].rstrip('.')}); "
            "start it or `goldcage dev`, or correct GOLDCAGE_REDIS_URL"
        )
    if "near '#'" in text:
        return ConfigError(f"{where} is too old; use Redis 7.0 or later, or Valkey")
    if isinstance(error, exceptions.InvalidResponse):
        return ConfigError(f"what answers at {address} is not Redis; correct the URL")
    # An unknown command's error goes on to quote its arguments.
    refused = f"refused a command: {text.partition(', with args')[0][:200]}"
    return GoldcageError(f"{where} {refused}").publicly(f"Redis {refused}")


def _of_a_cluster(error: redis.RedisError, address: str, text: str) -> GoldcageError | None:
    where = f"Redis at {address}"
    if isinstance(error, WrongMode):
        kind = "is not a cluster" if "+cluster:" in address else "is a cluster"
        return ConfigError(
            f"{where} {kind}; write its URL as {_other_mode(address)}, "
            "with the same password and options"
        )
    if isinstance(error, exceptions.MovedError):
        return Unavailable(f"the ledger's slot in {where} has gone to another node; try again")
    if isinstance(error, (exceptions.AskError, exceptions.TryAgainError)):
        return Unavailable(
            f"the ledger's slot in {where} is being moved to another shard; "
            "wait for that, or end a stalled move with `redis-cli --cluster fix`"
        )
    if type(error) is exceptions.ClusterDownError:
        return Unavailable(
            f"{where} is not serving ({text[:160]}); "
            "wait for its failover, or look at it with `redis-cli --cluster check`"
        )
    if _UNTRUSTED in text and "mismatch" in text and "+cluster:" in address:
        node = text.partition("connecting to ")[2].partition(". ")[0]
        return ConfigError(
            f"the certificate of {where} does not name its node {node}; have the nodes announce "
            "the names in their certificates, with cluster-preferred-endpoint-type hostname"
        )
    return None


def _other_mode(address: str) -> str:
    scheme, _, rest = address.partition("://")
    plain, _, kind = scheme.partition("+")
    first = rest.partition("/")[0].partition(",")[0]
    if kind == "cluster":
        return f"{plain}://{first}"
    return "redis+cluster://HOST:PORT" if kind or plain == "unix" else f"{plain}+cluster://{first}"
