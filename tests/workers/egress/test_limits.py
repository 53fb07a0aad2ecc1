"""Caps on bytes, connections and time, and the closing of a proxy."""

import gzip
import http.client
import threading
import tracemalloc
from contextlib import ExitStack, closing

import psutil
import pytest

from goldcage_workers.egress.proxy import MAX_AT_ONCE
from tests.support.waiting import WAIT, until
from tests.workers.egress.support import chunk, dial, get, https, read_all, refusals, reply, say

MIB = 1 << 20
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def ask(server, method="GET", more=""):
    return f"{method} http://api.test:{server.port}/ HTTP/1.0\r\n{more}\r\n".encode()


@pytest.fixture
def stalled(plain):
    """The server never answers."""
    over = threading.Event()
    plain.routes["/"] = lambda _: over.wait(WAIT) and []
    yield plain
    over.set()


def test_a_download_past_the_cap_is_visibly_cut_and_nothing_follows(open_proxy, server):
    proxy = open_proxy(server, max_egress_mb=1)
    server.routes["/"] = reply(bytes(2 * MIB))
    with pytest.raises(http.client.IncompleteRead) as cut:
        get(proxy, server)
    assert MIB // 2 < len(cut.value.partial) <= MIB
    assert b"max_egress_mb (1)" in say(proxy, ask(server))
    assert len(server.seen) == 1


def test_an_upload_past_the_cap_is_refused(open_proxy, plain):
    proxy = open_proxy(plain, max_egress_mb=1)
    heard = say(proxy, ask(plain, "PUT", f"Content-Length: {2 * MIB}\r\n") + bytes(2 * MIB))
    assert b"max_egress_mb (1)" in heard
    assert MIB // 2 < proxy.decisions[0].bytes_sent <= MIB + 100


def test_a_compression_bomb_meets_the_cap_in_flat_memory(open_proxy, server):
    proxy = open_proxy(server, secret={}, max_egress_mb=16)
    server.routes["/"] = reply(gzip.compress(bytes(64 * MIB)), "Content-Encoding: gzip")
    with closing(https(proxy, server)) as connection, ExitStack() as stack:
        tracemalloc.start()
        stack.callback(tracemalloc.stop)
        connection.request("GET", "/")
        response = connection.getresponse()
        with pytest.raises(http.client.IncompleteRead):
            all(iter(lambda: response.read(1 << 16), b""))
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    assert "max_egress_mb" in refusals(proxy)[0]


def test_connections_are_counted_on_either_side(open_proxy, plain):
    proxy = open_proxy(plain, max_connections=3)
    one = b"GET http://api.test:%d/ HTTP/1.1\r\nHost: api.test\r\nContent-Length: 1\r\n\r\nx"
    assert b"max_connections (3)" in say(proxy, one % plain.port * 5)
    assert b"max_connections (3)" in say(proxy, ask(plain))
    assert plain.connections == 3


def test_only_so_many_are_open_at_once(open_proxy, plain):
    proxy = open_proxy(plain)
    with ExitStack() as stack:
        for _ in range(MAX_AT_ONCE):
            stack.enter_context(dial(proxy))
        assert say(proxy, ask(plain)).startswith(b"HTTP/1.1 429 ")
    until(lambda: say(proxy, ask(plain)).startswith(b"HTTP/1.1 200 "))


def test_a_side_that_stalls_is_dropped(open_proxy, stalled, monkeypatch):
    monkeypatch.setenv("GOLDCAGE_EGRESS_IDLE_TIMEOUT", "0.5")
    proxy = open_proxy(stalled)
    with (
        dial(proxy, b"") as idle,
        dial(proxy, b"GET ht") as slow,
        dial(proxy, ask(stalled)) as whole,
    ):
        assert read_all(idle) == b""
        assert b"408 Goldcage: the request stalled for 0.5 s" in read_all(slow)
        assert b"504 Goldcage: the server stalled for 0.5 s" in read_all(whole)


def test_a_server_that_drops_a_reply_midway_is_not_passed_off_as_whole(open_proxy, server):
    def dropping(request):
        request.close_connection = True
        yield STREAM + chunk(b"half")

    server.routes["/"] = dropping
    with pytest.raises(http.client.IncompleteRead):
        get(open_proxy(server), server)


def test_closing_ends_every_connection_and_thread(open_proxy, stalled, server):
    def ours():
        return [each for each in threading.enumerate() if each.name == "egress"]

    before, proxy = ours(), open_proxy(stalled, server)
    with dial(proxy, ask(stalled)) as waiting, closing(https(proxy, server)) as idle:
        until(lambda: stalled.seen)
        proxy.close()
        assert read_all(waiting) == read_all(idle.sock) == b""
    until(lambda: set(ours()) <= set(before))
    assert say(proxy, ask(stalled)) == b""
    links = psutil.Process().net_connections()
    assert [each for each in links if each.raddr and each.raddr.port == stalled.port] == []


def test_a_name_resolved_after_the_closing_leads_nowhere(open_proxy, plain, monkeypatch):
    monkeypatch.setattr("goldcage_workers.egress.proxy._CLOSE_SECONDS", 0)
    threads, closed = [], threading.Event()

    def slow(_):
        threads.append(threading.current_thread())
        closed.wait(WAIT)
        return ["127.0.0.1"]

    proxy = open_proxy(plain, resolver=slow)
    with dial(proxy, ask(plain)):
        until(lambda: threads)
        proxy.close()
        closed.set()
        threads[0].join(WAIT)
    assert plain.connections == 0
