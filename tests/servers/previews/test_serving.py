"""Addresses of a real sandbox's server, with no browser."""

import hashlib
import random
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

import httpx2
import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from goldcage import Client
from tests.servers.previews.support import PORT, Visitor, serve_in
from tests.support.certificates import certificate
from tests.support.gateway import Gateway
from tests.support.waiting import SLOWNESS, WAIT, until

OK = b"HTTP/1.1 200 OK\r\n"


def made_by(site, session, key, **options):
    with Client(site.making.url, key=key) as cage:
        return cage.attach(session.id).url(PORT, **options)


def test_an_address_made_on_one_gateway_serves_http_and_websockets_on_another(site, session):
    key = site.making.key("default")
    url = made_by(site, session, key)
    with Visitor(site.serving, url) as visitor:
        assert "Hello from a sandbox" in visitor.get("/").text
        assert visitor.head("/").headers["content-length"] == str(len(visitor.get("/").content))
        asked = visitor.get("/request/a%2Fb%20?c=%26", headers={"X-Forwarded-For": "192.0.2.1"})
        assert asked.json()["path"] == "/request/a%2Fb%20?c=%26"
        assert dict(asked.json()["headers"])["host"] == f"localhost:{PORT}"
        assert "192.0.2.1" not in asked.text
        assert "Hello from a sandbox" in visitor.get("/v1/whoami").text

        large = random.Random(1).randbytes(2 << 20)
        assert visitor.put("/digest", content=large).text == hashlib.sha256(large).hexdigest()
        path = "/socket?Sec-WebSocket-Protocol=hmr"
        with visitor.websocket(path, subprotocols=["hmr"]) as socket:
            for message in ("text", large):
                socket.send(message)
                assert socket.recv(WAIT) == message
            assert socket.subprotocol == "hmr"
            socket.close(4000)
            assert socket.close_code == 4000

    label = visitor.host.partition(".")[0]
    assert site.serving.process.events("preview", status=101)
    assert [each.pid for each in site.fleet.processes if label in each.log] == []


def test_a_program_whose_resolver_lacks_localhost_names_takes_the_gateway_as_its_proxy(
    site, session, monkeypatch
):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    url, proxy = session.url(PORT), site.serving.url
    assert "Hello" in httpx2.get(url, proxy=proxy, timeout=WAIT).text
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({"http": proxy}))
    with opener.open(url, timeout=WAIT) as answer:
        assert b"Hello" in answer.read()


def test_an_upgrade_that_names_its_whole_url_shows_the_server_only_the_path(visitor):
    upgrade = f"Host: {visitor.host}\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
    with visitor.dial() as connection:
        connection.sendall(f"GET http://{visitor.host}/request?a HTTP/1.1\r\n{upgrade}".encode())
        read_until(connection, b'"path": "/request?a"')


def read_until(connection, wanted):
    read = b""
    while wanted not in read:
        read += (piece := connection.recv(65536))
        assert piece, read
    return read


def test_both_bodies_flow_before_either_ends(visitor):
    with visitor.dial() as connection:
        head = f"POST /echo HTTP/1.1\r\nHost: {visitor.host}\r\nTransfer-Encoding: chunked\r\n\r\n"
        connection.sendall(head.encode())
        for word in (b"alpha", b"gamma"):
            connection.sendall(b"5\r\n%s\r\n" % word)
            read_until(connection, word)
        connection.sendall(b"0\r\n\r\n")
        read_until(connection, b"0\r\n\r\n")


def test_an_answer_arrives_though_its_server_left_the_request_unread(visitor):
    with visitor.dial() as connection:
        head = f"POST / HTTP/1.1\r\nHost: {visitor.host}\r\nContent-Length: 1000000\r\n\r\n"
        connection.sendall(head.encode())
        read_until(connection, b"Hello from a sandbox")


def test_events_arrive_as_they_are_sent_and_a_hang_up_reaches_the_server(visitor):
    with visitor.stream("GET", "/events/left") as events:
        lines = events.iter_lines()
        assert next(lines) == "data: first"
        until(lambda: "/events/left" in visitor.held())
    until(lambda: "/events/left" not in visitor.held(), "the server to hear of it")


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        OK + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        OK + b"Transfer-Encoding: gzip\r\n\r\n",
        OK + b"A: \x01\r\n\r\n",
        OK + b"A: b\rSet-Cookie: c=d; Domain=localhost\r\n\r\n",
        OK + b"A: b\r\n" * 201 + b"\r\n",
        OK + b"A: " + b"b" * 70_000 + b"\r\n\r\n",
        OK + b"A:" + b" " * 60_000 + b"\0\r\n\r\n",
        (b"HTTP/1.1 103 Hints\r\n" + b"A: b\r\n" * 201 + b"\r\n") + OK + b"\r\n",
        b"HTTP/1.1 999 Odd\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
        b"HTTP/1.1 103 Hints\r\n\r\n" * 17 + OK + b"\r\n",
    ],
    ids=lambda answer: repr(answer[:50]),
)
def test_an_answer_that_is_not_http_or_is_past_a_limit_is_not_passed_on(visitor, answer):
    refusal = visitor.post("/raw", content=answer)
    assert refusal.status_code == 502
    assert "no valid HTTP/1.1 answer" in refusal.text


@pytest.mark.parametrize(
    ("answer", "status", "body"),
    [
        (b"HTTP/1.0 404 No\n\nold", 404, "old"),
        (b"HTTP/1.1 103 Hints\r\n\r\n" + OK + b"\r\nlate", 200, "late"),
        (b"HTTP/1.1 304 Same\r\nContent-Length: 9\r\n\r\n", 304, ""),
        (OK + b"Content-Length: 2\r\n\r\nab" + OK + b"Content-Length: 6\r\n\r\nforged", 200, "ab"),
        (
            OK + b"Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n",
            200,
            "ab",
        ),
    ],
)
def test_an_odd_answer_is_framed_anew_and_leaves_the_connection_sound(
    visitor, answer, status, body
):
    passed = visitor.post("/raw", content=answer)
    assert (passed.status_code, passed.text) == (status, body)
    assert "Hello" in visitor.get("/").text


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 9\r\n\r\nab", b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n"]
)
def test_an_answer_that_is_cut_short_does_not_look_whole(site, visitor, rest):
    with pytest.raises(httpx2.RemoteProtocolError):
        visitor.post("/raw", content=OK + rest)
    assert "without completing" not in site.serving.process.log  # It is no fault of the gateway's.


def test_a_closed_port_and_a_refused_websocket_are_told_as_such(site, session, visitor):
    with Visitor(site.serving, session.url(9)) as early:
        assert "nothing listens" in early.get("/").text
        with pytest.raises(InvalidStatus, match="502"), early.websocket():
            pass
    with pytest.raises(InvalidStatus, match="200"), visitor.websocket("/"):
        pass


def test_visitors_who_read_nothing_hold_the_server_back_and_not_the_gateways_memory(site, visitor):
    gateway = psutil.Process(site.serving.process.pid)
    before, paths = gateway.memory_info().rss, {f"/flood/{number}" for number in range(8)}
    with ExitStack() as stack:
        for path in paths:
            stack.enter_context(visitor.stream("GET", path))
        until(lambda: paths <= set(visitor.held()), "each flood to be held back")
        assert gateway.memory_info().rss - before < 32 << 20


@pytest.fixture(scope="module")
def strict(site):
    """A gateway with TLS, and with low limits."""
    public, private = certificate(site.folder)
    limits = {"max_open": 4, "preview_timeout": 4 * SLOWNESS}
    tls = {"tls_cert": public, "tls_key": private}
    with Gateway(site.fleet, preview_domain=f"http://{site.domain}", **tls, **limits) as gateway:
        gateway.certificate = public
        yield gateway


def test_visitors_use_the_owners_share_and_nobody_elses(strict, session):
    owner, other = strict.http(strict.key("default")), strict.http(strict.key("zenith"))
    with Visitor(strict, session.url(PORT), strict.certificate) as visitor:
        with ExitStack() as stack:
            for _ in range(4):
                stack.enter_context(visitor.websocket())
            assert visitor.get("/").status_code == owner.get("/v1/whoami").status_code == 429
            assert other.get("/v1/whoami").status_code == 200
        until(lambda: owner.get("/v1/whoami").status_code == 200, "the share to be given back")


def test_a_silent_server_is_given_up_on_unless_it_has_a_websocket_or_events(strict, session):
    with (
        Visitor(strict, session.url(PORT), strict.certificate) as visitor,
        visitor.websocket() as socket,
        visitor.stream("GET", "/events/silent"),
        visitor.stream("POST", "/stall", content=OK + b"\r\nbegun") as begun,
    ):
        assert visitor.post("/stall", content=OK).status_code == 504
        with pytest.raises(httpx2.RemoteProtocolError):
            begun.read()
        socket.send("still here")
        assert socket.recv(WAIT) == "still here"
        assert "/events/silent" in visitor.held()


def test_the_end_of_an_upgrades_answer_is_passed_on_over_tls(strict, session):
    with (
        Visitor(strict, session.url(PORT), strict.certificate) as visitor,
        pytest.raises(InvalidStatus, match="200"),
        visitor.websocket("/echo"),
    ):
        pass


@contextmanager
def stopping(site, url):
    """Holds a WebSocket and a stream of events open. After the block, both must be cut."""
    with (
        Visitor(site.serving, url) as visitor,
        visitor.stream("GET", "/events") as events,
        visitor.websocket() as socket,
    ):
        assert events.status_code == 200
        yield
        with pytest.raises(ConnectionClosed):
            socket.recv(WAIT)
        with pytest.raises(httpx2.RemoteProtocolError):
            events.read()
        assert visitor.get("/").status_code == 404


def test_an_address_stops_when_it_expires(site, session):
    def cut_after(life):
        """On a busy host, a short life may be over before the connections are open."""
        with suppress(InvalidStatus), stopping(site, session.url(PORT, expires=life)):
            return True

    assert any(map(cut_after, (1, 4, WAIT / 2)))


def test_an_address_stops_when_its_key_is_revoked(site, session):
    key = site.making.key("default")
    with stopping(site, made_by(site, session, key)):
        site.making.revoke(key)


def test_an_address_stops_when_its_session_ends(site):
    session = serve_in(site.session())
    with stopping(site, session.url(PORT)):
        session.close()
