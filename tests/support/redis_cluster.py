"""A real Redis Cluster of the test's own, on loopback."""

from contextlib import ExitStack
from pathlib import Path

from redis.crc import key_slot

from tests.support.redis_server import RedisServer, free_port
from tests.support.waiting import SLOWNESS, until

PREFIX = "goldcage:{main}:"
SLOT = key_slot(PREFIX.encode())


class RedisCluster:
    """Three primaries. The first has the ledger's slot and `replicas`; the others have none.

    `options` gives further arguments of redis-server, for each node in turn.
    """

    def __init__(self, folder, replicas=0, options=lambda: (), **named):
        self.nodes = [
            RedisServer(
                Path(folder, f"node-{number}"),
                *("--cluster-enabled", "yes", "--cluster-port", free_port()),
                *("--cluster-allow-replica-migration", "no", "--repl-diskless-sync-delay", 0),
                *("--cluster-replica-validity-factor", 0, *options()),
                **named,
            )
            for number in range(3 + replicas)
        ]
        self.url = url_of(*self.nodes[1:3])

    @property
    def primaries(self):
        return [node for node in self.nodes if node.client.role()[0] == b"master"]

    @property
    def owner(self):
        """The node that has the ledger's slot, as one of another shard sees it."""
        ranges = command(self.nodes[2], "SLOTS")
        (name,) = (primary[2] for first, last, primary, *_ in ranges if first <= SLOT <= last)
        return next(node for node in self.nodes if node.id == name)

    def everywhere(self, *words):
        for node in self.nodes:
            node.client.execute_command(*words)

    def hasten(self):
        """Has the nodes give up on a silent one soon. A busy host would set that off by itself."""
        self.everywhere("CONFIG", "SET", "cluster-node-timeout", round(1000 * SLOWNESS))

    def hand_over(self, heir):
        """A planned failover, after which the former primary runs on as a replica."""
        former = self.owner
        command(heir, "FAILOVER")
        until(lambda: self.owner is heir and _follows(former), "the failover")
        self._until_all(lambda node: b"slave " + heir.id in command(node, "NODES"))

    def begin_move(self, target):
        source = self.owner
        command(target, "SETSLOT", SLOT, "IMPORTING", source.id)
        command(source, "SETSLOT", SLOT, "MIGRATING", target.id)

    def move_keys(self, target, count=100_000):
        source = self.owner
        keys = command(source, "GETKEYSINSLOT", SLOT, count)
        source.client.migrate("127.0.0.1", target.port, keys, 0, 60_000)

    def end_move(self, target):
        for node in dict.fromkeys((target, *self.primaries)):
            command(node, "SETSLOT", SLOT, "NODE", target.id)

    def __enter__(self):
        with ExitStack() as stack:
            for epoch, node in enumerate(self.nodes, 1):
                node.id = command(stack.enter_context(node), "MYID")
                command(node, "SET-CONFIG-EPOCH", epoch)
            ranges = (SLOT - 1, SLOT + 1), (0, SLOT - 2), (SLOT + 2, 16383)
            for node, slots in zip(self.nodes, ranges, strict=False):
                command(node, "ADDSLOTSRANGE", *slots)
            self._join()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _join(self):
        for place, node in enumerate(self.nodes):
            ports = node.client.config_get("cluster-port", "tls-port", "tls-cluster")
            port = ports["tls-port"] if ports.get("tls-cluster") == "yes" else node.port
            for other in self.nodes[:place]:
                command(other, "MEET", "127.0.0.1", port, ports["cluster-port"])
        self._until_all(lambda node: all(each.id in command(node, "NODES") for each in self.nodes))
        for replica in (replicas := self.nodes[3:]):
            command(replica, "REPLICATE", self.nodes[0].id)
        until(lambda: all(map(_follows, replicas)), "the replicas to catch up")
        self._until_all(lambda node: command(node, "NODES").count(b"slave") == len(replicas))
        self._until_all(lambda node: b"cluster_state:ok" in command(node, "INFO"))

    def _until_all(self, condition):
        until(lambda: all(map(condition, self.nodes)), "the cluster to form")


def url_of(*nodes, scheme="redis+cluster"):
    return f"{scheme}://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes)


def command(node, *words):
    """The plain reply to CLUSTER `words`."""
    return node.client.execute_command(b"CLUSTER", *words)


def _follows(node):
    return node.client.info("replication").get("master_link_status") == "up"
