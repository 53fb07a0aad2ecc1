import itertools
from contextlib import ExitStack

import pytest

from tests.support.redis_server import RedisServer
from tests.support.waiting import until
from tests.system.faults.conftest import cage, fleet, proxy, witness

__all__ = ["cage", "fleet", "proxy", "witness"]


@pytest.fixture
def start_redis(tmp_path):
    """Starts further servers. One that is a `replica_of` another has caught up."""
    numbers = itertools.count()

    def start(*options, replica_of=None, **named):
        server = RedisServer(tmp_path / f"redis-{next(numbers)}", *options, **named)
        stack.enter_context(server)
        if replica_of:
            replica_of.client.config_set("repl-diskless-sync-delay", 0)
            server.client.replicaof("127.0.0.1", replica_of.port)
            until(lambda: follows(server, replica_of), "the replica to catch up")
        return server

    with ExitStack() as stack:
        yield start


def follows(replica, primary):
    count = primary.client.incr("writes")
    primary.client.wait(primary.client.info("replication")["connected_slaves"], 100)
    if replica.client.info("replication")["master_link_status"] != "up":
        return False
    return int(replica.client.get("writes") or 0) == count
