"""Connections to Redis over TLS."""

import pytest

from goldcage_core.ledger.redis.urls import connect
from tests.support.certificates import certificate
from tests.support.redis_server import RedisServer, free_port


@pytest.fixture
def url(tmp_path):
    (public, key), port = certificate(tmp_path), free_port()
    with RedisServer(
        tmp_path / "tls",
        *("--tls-port", port, "--tls-cert-file", public, "--tls-key-file", key),
        *("--tls-auth-clients", "no"),
    ):
        yield f"rediss://127.0.0.1:{port}?ssl_ca_certs={public}"


def test_a_new_connection_has_nothing_left_to_read(url):
    """The pool takes anything unread for a stray reply, and then calls Redis unreachable."""
    with connect(url, 1).client as client:
        connection = client.connection_pool.make_connection()
        connection.connect()

        assert not connection.can_read(0.2)
        connection.disconnect()
