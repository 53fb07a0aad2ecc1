"""Leads connections to the one node of a Redis Cluster that has the ledger's slot.

The library's client for clusters is of no use here. It follows ASK, which would run a script on
a node that has only some of the keys, and it retries by itself, on connections of its choosing.
"""

import time
from collections.abc import Sequence
from typing import Any

import redis
from redis import exceptions
from redis.crc import key_slot

from goldcage_core.ledger.redis.faults import is_absence

Node = tuple[str, int]

LEARNED = 12
"""The most nodes that are remembered besides the seeds. One that answers is enough."""
LEARN_EVERY = 60.0


class Cluster:
    """The nodes to ask for the owner of `key`'s slot, with the likeliest first.

    Threads share it without a lock: a lost update only costs a redirection.
    """

    def __init__(self, seeds: Sequence[Node], key: str) -> None:
        self.seeds, self._key = tuple(seeds), key
        self.owner: Node | None = None
        self.answered = False
        """Whether any node ever has, so that a failure is an outage and not a wrong URL."""
        self._nodes = self.seeds
        self._learned = 0.0

    def routed(self, connection_class: Any) -> Any:
        """Makes a kind of connection that finds the owner each time that it connects."""
        lead = self._lead

        class Routed(connection_class):  # type: ignore[misc]
            def connect_check_health(self, *args: Any, **options: Any) -> None:
                if not self.is_connected:
                    lead(self)

            def visit(self, node: Node) -> None:
                self.host, self.port = node
                super().connect_check_health()

        return Routed

    def doubt(self) -> None:
        """Has another node asked first, as the owner may be silent or cut off."""
        if owner := self.owner:
            self._put_last(owner)

    def left(self, connection: Any) -> bool:
        """Whether the slot has been found elsewhere since `connection` was made."""
        return self.owner != (connection.host, connection.port)

    def shards(self, connection: Any) -> list[list[Node]]:
        """The working nodes of each range of slots, primary first. The ledger's range is first."""
        slot = key_slot(self._key.encode())
        ranges = sorted(ask(connection, "CLUSTER", "SLOTS"), key=lambda r: not r[0] <= slot <= r[1])
        # A node that announces no address is at the one by which we came.
        return [
            [(host.decode() if host else connection.host, port) for host, port, *_ in nodes]
            for _, _, *nodes in ranges
        ]

    def _lead(self, connection: Any) -> None:
        failures: dict[Node, redis.RedisError] = {}
        for node in self._nodes:
            try:
                if not (named := self._try(connection, node)):
                    return
            except redis.RedisError as error:
                failures[node] = error
                if self._ends_search(error):
                    raise
                continue
            if named in failures:
                raise failures[named]
            if self._try(connection, named):
                raise redis.ConnectionError("its nodes disagree on who has the ledger's slot")
            return
        raise next(iter(failures.values()))

    def _ends_search(self, error: redis.RedisError) -> bool:
        if self.answered:  # Rather than wait out each node's silence. The next try starts further.
            return isinstance(error, redis.TimeoutError)
        return not is_absence(error)

    def _try(self, connection: Any, node: Node) -> Node | None:
        """Stays connected if `node` is the owner. Otherwise gives the one that it names."""
        try:
            connection.visit(node)
            if not (named := self._redirection(connection)):
                self._settle(connection, node)
                return None
        except BaseException as error:
            self.answered |= isinstance(error, exceptions.ClusterDownError)
            connection.disconnect()
            self._put_last(node)
            raise
        connection.disconnect()
        return named

    def _redirection(self, connection: Any) -> Node | None:
        named = None
        try:
            ask(connection, "EXISTS", self._key)
        except exceptions.MovedError as moved:
            named = moved.host or connection.host, moved.port
        except exceptions.AskError:  # It is giving the slot away, and has it until it is done.
            pass
        self.answered = True
        return named

    def _settle(self, connection: Any, node: Node) -> None:
        if node != self.owner or time.monotonic() > self._learned + LEARN_EVERY:
            self._learn(connection)
        self.owner, self._nodes = node, tuple(dict.fromkeys((node, *self._nodes)))

    def _learn(self, connection: Any) -> None:
        working = list(dict.fromkeys(node for each in self.shards(connection) for node in each))
        self._nodes = tuple(dict.fromkeys((*working[:LEARNED], *self.seeds)))
        self._learned = time.monotonic()

    def _put_last(self, node: Node) -> None:
        if node in (nodes := self._nodes):
            self._nodes = (*(each for each in nodes if each != node), node)


def ask(connection: Any, *command: str) -> Any:
    connection.send_command(*command, check_health=False)
    return connection.read_response()
