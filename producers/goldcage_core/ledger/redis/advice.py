"""Finds what in the set-up of Redis could lose an accepted job, or split a fleet in two."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import redis
from redis import exceptions

from goldcage_core.errors import ConfigError
from goldcage_core.ledger.redis.cluster import Cluster, Node, ask
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.ledger.redis.faults import explain
from goldcage_core.ledger.redis.urls import PLAIN_PREFIX


def warnings(connection: RedisConnection) -> list[str]:
    """Raises if Redis cannot serve."""
    connection.publish(connection.key("wake", "nobody"), "")
    try:
        info = connection.call(lambda redis: redis.info("memory", "persistence", "replication"))
    except ConfigError as error:
        return [f"Redis's memory and persistence cannot be checked: {error}"]
    found = list(_of_the_server(info))
    if cluster := connection.cluster:
        try:
            found += connection.call(lambda _: list(_of_the_cluster(connection, cluster)))
        except ConfigError as error:
            found.append(f"the cluster's nodes cannot be checked: {error}")
    return found


def _of_the_server(info: Mapping[str, Any]) -> Iterator[str]:
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        yield (
            f"Redis may evict jobs when it is full (maxmemory-policy is {policy}); "
            "set it to noeviction"
        )
    if not info.get("aof_enabled"):
        unless = ", unless a replica takes over" if info.get("connected_slaves") else ""
        yield (
            f"Redis forgets accepted jobs when it restarts{unless} (appendonly is off); "
            "set appendonly yes"
        )


def _of_the_cluster(connection: RedisConnection, cluster: Cluster) -> Iterator[str]:
    with _visiting(connection) as owner:
        (_, *replicas), *_ = cluster.shards(owner)
        members = ask(owner, "CLUSTER", "NODES")
        plain = _has_a_plain_ledger(connection, owner)
    if plain:
        yield (
            "the cluster also holds the keys of a plain Redis's ledger, which this URL does not "
            "open; copy them to their new names as the manual says, or delete them"
        )

    def replica_fault(node: Node) -> str | None:
        try:
            with _visiting(connection, node) as replica:
                ask(replica, "READONLY")
                with suppress(exceptions.AskError, exceptions.ClusterDownError):
                    ask(replica, "EXISTS", connection.prefix)
        except redis.RedisError as error:
            if isinstance(cause := explain(error, _named(connection, node)), ConfigError):
                return f"a failover to one of the ledger's replicas would stop the fleet: {cause}"
        return None

    def seed_fault(node: Node) -> str | None:
        with suppress(redis.RedisError), _visiting(connection, node) as seed:
            if ask(seed, "CLUSTER", "MYID") not in members:
                return (
                    f"{_named(connection, node)} is not of the same cluster as the ledger's node, "
                    "so the fleet could split in two; list only one cluster's nodes in the URL"
                )
        return None

    with ThreadPoolExecutor() as threads:  # Some may be silent.
        checks = threads.map(replica_fault, replicas), threads.map(seed_fault, cluster.seeds)
        yield from (fault for each in checks for fault in each if fault)


def _has_a_plain_ledger(connection: RedisConnection, owner: Any) -> bool:
    """As when a server was turned into a cluster, or its dump was loaded into one."""
    command = "EXISTS", f"{PLAIN_PREFIX}sequence"
    with suppress(redis.RedisError):
        try:
            return bool(ask(owner, *command))
        except exceptions.MovedError as moved:
            with _visiting(connection, (moved.host or owner.host, moved.port)) as other:
                return bool(ask(other, *command))
    return False


@contextmanager
def _visiting(connection: RedisConnection, node: Node | None = None) -> Iterator[Any]:
    pool = connection.redis.connection_pool
    own: Any = pool.connection_class(**pool.connection_kwargs)
    try:
        own.visit(node) if node else own.connect()
        yield own
    finally:
        own.disconnect()


def _named(connection: RedisConnection, node: Node) -> str:
    return f"{connection.address.partition(':')[0]}://{node[0]}:{node[1]}"
