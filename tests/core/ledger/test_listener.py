"""The subscription tells a quiet server from a dead link."""

import threading
from contextlib import closing

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.contract.inbox import Inbox
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.redis.listener import Listener
from tests.support.proxy import Proxy
from tests.support.waiting import WAIT, until

each_protocol = pytest.mark.parametrize("query", ["protocol=2", "protocol=3"])


@each_protocol
def test_a_silent_subscription_is_pinged_and_a_dead_one_replaced(redis_server, query):
    def calls(command):
        stats = redis_server.client.info("commandstats")
        return stats.get(f"cmdstat_{command}", {"calls": 0})["calls"]

    woken = threading.Semaphore(0)
    with (
        Proxy(redis_server.port) as proxy,
        Ledger(Settings(redis_url=f"{proxy.url}?socket_timeout=0.3&{query}")) as ledger,
        closing(Listener(ledger.connection)) as listener,
    ):
        redis_server.client.config_resetstat()
        listener.add("job", Inbox(woken.release))
        assert woken.acquire(timeout=WAIT)
        until(lambda: calls("ping") >= 2, "a second ping")
        proxy.silence()
        proxy.mend()
        until(lambda: calls("subscribe") >= 2, "a new subscription")
        assert woken.acquire(timeout=WAIT)


@each_protocol
def test_a_published_id_wakes_its_waiter(redis_server, query):
    woken = threading.Semaphore(0)
    with (
        Ledger(Settings(redis_url=f"redis://127.0.0.1:{redis_server.port}?{query}")) as ledger,
        closing(Listener(ledger.connection)) as listener,
    ):
        listener.add("job", Inbox(woken.release))
        assert woken.acquire(timeout=WAIT)
        assert redis_server.client.publish(listener.channel, "job") == 1
        assert woken.acquire(timeout=WAIT)
