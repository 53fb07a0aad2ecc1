"""Live streams on each kind of Redis that the manual allows."""

import os
import re
from contextlib import contextmanager

import pytest

from goldcage_core.config.settings import Settings
from goldcage_core.errors import ConfigError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.live import relay
from tests.support.certificates import certificate
from tests.support.redis_server import free_port
from tests.support.streams import (
    ECHO,
    FarEnd,
    echoed,
    in_background,
    read_all,
    read_exactly,
    send_all_and_end,
)
from tests.system.deployments.test_sentinel import sentinel
from tests.system.deployments.test_servers import MANUAL

__all__ = ["sentinel"]

DATA = os.urandom(8 << 20)


@contextmanager
def echo_through(url, workers_url=None):
    with (
        Ledger(Settings.load(redis_url=workers_url or url)) as workers,
        Ledger(Settings.load(redis_url=url)) as callers,
        callers.live.dial(FarEnd(workers).open(), ECHO, "client") as stream,
    ):
        yield stream


@pytest.mark.parametrize("way", ["tls", "unix", "resp3"])
def test_each_way_to_connect_carries_a_stream(start_redis, tmp_path_factory, way):
    folder = tmp_path_factory.mktemp("s")
    (public, key), port = certificate(folder), free_port()
    server = start_redis(
        *("--tls-port", port, "--tls-cert-file", public, "--tls-key-file", key),
        *("--tls-auth-clients", "no", "--unixsocket", folder / "socket"),
    )
    urls = {
        "tls": f"rediss://127.0.0.1:{port}?ssl_ca_certs={public}",
        "unix": f"unix://{folder}/socket",
        "resp3": f"{server.url}?protocol=3",
    }

    with echo_through(urls[way]) as stream:
        assert echoed(stream, DATA) == DATA


def test_the_manuals_acl_user_has_streams_and_one_without_channels_is_told(redis_server):
    (line,) = re.findall(r"^ACL SETUSER .*", MANUAL.read_text(), re.MULTILINE)
    redis_server.client.execute_command(*line.split())
    url = f"redis://goldcage:PASSWORD@127.0.0.1:{redis_server.port}"

    with echo_through(url) as stream:
        assert echoed(stream, DATA) == DATA
    assert redis_server.client.execute_command("ACL", "LOG") == []

    redis_server.client.execute_command("ACL", "SETUSER", "goldcage", "resetchannels")
    with pytest.raises(ConfigError, match="ACL"), echo_through(url, redis_server.url):
        pass


def test_a_stream_rides_out_a_failover(sentinel, redis_server):
    url = f"redis+sentinel://127.0.0.1:{sentinel}/jobs?sentinel_password=watch-word"
    with echo_through(url) as stream:
        in_background(send_all_and_end, stream, DATA)
        back = read_exactly(stream, 1 << 20)

        redis_server.kill()

        assert back + read_all(stream) == DATA


def test_a_stream_leaves_a_primary_that_was_demoted(redis_server, start_redis, proxy, monkeypatch):
    """The address moves, and one end's connections stay open to what is now a replica."""
    monkeypatch.setattr(relay, "TICK", 0.2)
    heir = start_redis("--repl-diskless-sync-delay", 0, replica_of=redis_server)
    with echo_through(proxy.url) as stream:
        heir.client.replicaof("NO", "ONE")
        redis_server.client.replicaof("127.0.0.1", heir.port)
        proxy.target = heir.port
        subscriber = redis_server.client.client_list("pubsub")[0]

        redis_server.client.client_kill_filter(_id=subscriber["id"])

        assert echoed(stream, DATA) == DATA
