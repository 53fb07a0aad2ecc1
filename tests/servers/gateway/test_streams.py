"""Live streams through a real gateway, by our client's way and by a stock WebSocket client."""

import json
import os
import random
import socket
import subprocess
import sys
import threading

import psutil
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from goldcage._backends.http import link as links
from goldcage._backends.http import streams
from goldcage._backends.http.link import Link
from goldcage_core.contract.ids import new_id
from goldcage_core.contract.live import MAX_MESSAGE, Attach
from goldcage_core.errors import (
    AuthenticationError,
    ConfigError,
    PortClosed,
    QuotaExceeded,
    SessionEnded,
    SessionNotFound,
    StreamBroken,
)
from goldcage_core.ledger.access import keys
from goldcage_core.stream_socket import is_closed
from tests.support.certificates import certificate
from tests.support.doors import Served
from tests.support.gateway import Gateway
from tests.support.proxy import Proxy
from tests.support.streams import (
    CLOSED,
    ECHO,
    HELD,
    FarEnd,
    echoed,
    fill,
    in_background,
    read_all,
    read_exactly,
    send_all_and_end,
)
from tests.support.waiting import SLOWNESS, WAIT, until

DATA = random.Random(0).randbytes(8 << 20)


@pytest.fixture
def far(ledger):
    return FarEnd(ledger)


@pytest.fixture
def session(far):
    return far.open("acme")


@pytest.fixture
def key(site):
    return site.key("acme")


@pytest.fixture
def dial(site, key, session):
    made = {}

    def dial(target, key=key, url=site.url):
        link = made.setdefault((url, key), Link(url, key, 0))
        return streams.dial(link, session.id, target)

    yield dial
    for link in made.values():
        link.close()


@pytest.fixture
def websocket(site, key, session):
    def websocket(path="ports/7", headers=None):
        url = f"ws://127.0.0.1:{site.port}/v1/sessions/{session.id}/{path}"
        headers = {"Authorization": f"Bearer {key}"} if headers is None else headers
        return connect(url, additional_headers=headers, proxy=None, open_timeout=WAIT)

    return websocket


def refusal(websocket, *args):
    with pytest.raises(InvalidStatus) as raised, websocket(*args):
        pass
    response = raised.value.response
    assert response.headers["content-type"] == "application/problem+json"
    return response.status_code, json.loads(response.body)["detail"]


def close_of(client):
    with pytest.raises(ConnectionClosed) as raised:
        list(iter(lambda: client.recv(WAIT), None))
    return raised.value.rcvd


def test_bytes_go_both_ways_and_none_are_logged(dial, site):
    with dial(ECHO) as stream:
        assert echoed(stream, b"a keystroke" + DATA) == b"a keystroke" + DATA
        assert stream.ended.result(WAIT) is None

    until(lambda: [each for each in site.process.events("request") if each["status"] == 101])
    assert "keystroke" not in site.process.log


def test_a_stock_client_has_bytes_a_half_close_and_a_clean_end(websocket):
    with websocket() as client:
        client.send([b"hel", b"", b"lo"])
        assert client.recv(WAIT) == b"hello"
        client.send(b"")

        assert client.recv(WAIT) == b""
        assert close_of(client).code == 1000


def test_the_worker_is_told_the_process_and_the_key(dial, far, session, key):
    dial(target := Attach(new_id())).close()

    assert far.asked == [(session.id, target, f"key:{keys.id_of(key)}")]


def test_refusals_come_as_our_errors(dial, site, session, ledger):
    with pytest.raises(PortClosed, match="nothing listens on port 9"):
        dial(CLOSED)
    with pytest.raises(SessionNotFound):
        dial(ECHO, site.key("zenith"))
    assert echoed(dial(ECHO, site.key("zenith", operator=True)), b"x") == b"x"
    site.revoke(revoked := site.key("acme"))
    with pytest.raises(AuthenticationError):
        dial(ECHO, revoked)
    ledger.sessions.close(session.id)
    with pytest.raises(SessionEnded):
        dial(ECHO)


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("ports/0", 422, "from 1 to 65535"),
        ("ports/http", 422, "from 1 to 65535"),
        ("ports/" + "9" * 5000, 422, "from 1 to 65535"),
        ("ports/7?key=x", 422, "no parameters"),
        ("processes/nonsense/attach", 404, "no job"),
        ("steps", 404, "no such route"),
    ],
    ids=range(6),
)
def test_a_bad_request_gets_a_problem_document_and_reaches_no_worker(
    websocket, far, path, status, words
):
    found, detail = refusal(websocket, path)

    assert (found, words in detail, far.asked) == (status, True, [])


@pytest.mark.parametrize("path", ["ports/7", f"processes/{'0' * 24}/attach"])
def test_it_needs_a_key_or_the_console_s_cookie_from_the_console(websocket, site, far, path):
    browser = site.http()
    bearer = {"Authorization": f"Bearer {site.key('acme', operator=True)}"}
    browser.post("/v1/sign-in", headers=bearer).raise_for_status()
    cookie = {"Cookie": f"goldcage={browser.cookies['goldcage']}"}

    assert refusal(websocket, path, {})[0] == 401
    for origin in ({}, {"Origin": "null"}, {"Origin": f"http://127.0.0.1:{site.port + 1}"}):
        assert refusal(websocket, path, cookie | origin)[0] == 403
    assert not far.asked
    with websocket(path, cookie | {"Origin": site.url}):
        assert far.asked


@pytest.mark.parametrize(
    ("message", "code"), [("text", 1003), (bytes(MAX_MESSAGE + 1), 1009)], ids=["text", "large"]
)
def test_a_message_that_is_text_or_too_large_ends_the_stream(websocket, far, message, code):
    with websocket("ports/8") as client:
        other = far.take()
        try:
            client.send(message)
        finally:
            assert close_of(client).code == code

    assert read_all(other) == b""


def test_readers_that_stop_hold_writers_back_in_flat_memory(dial, far, site):
    gateway = psutil.Process(site.process.pid)
    assert echoed(dial(ECHO), DATA) == DATA
    before = gateway.memory_info().rss
    with dial(HELD) as stream, far.take() as other:
        up, down = fill(stream), fill(other)

        assert max(up, down) < 32 << 20  # Nearly all of it is in the kernel's buffers for TCP.
        assert gateway.memory_info().rss - before < 16 << 20
        stream.shutdown(socket.SHUT_WR)
        other.shutdown(socket.SHUT_WR)
        assert (len(read_all(other)), len(read_all(stream))) == (up, down)


def test_an_answer_arrives_whole_while_its_reader_is_still_writing(dial, far):
    with dial(HELD) as stream, far.take() as other:
        fill(stream)
        in_background(lambda: (other.sendall(DATA), other.close()))

        assert read_exactly(stream, len(DATA)) == DATA
        with pytest.raises(BrokenPipeError):
            stream.sendall(DATA * 8)


def test_what_was_written_arrives_though_the_client_closes_at_once(
    site, key, session, far, monkeypatch
):
    monkeypatch.setattr(links, "LINGER", WAIT)
    link, arrived = Link(site.url, key, 0), []
    with streams.dial(link, session.id, HELD) as stream:
        reader = in_background(lambda: arrived.append(read_all(far.take())))
        stream.sendall(DATA)
    link.close()

    reader.join()
    assert arrived == [DATA]


def test_closing_the_client_breaks_its_open_streams(site, key, session, far):
    link = Link(site.url, key, 0)
    with streams.dial(link, session.id, HELD) as stream:
        link.close()

        with pytest.raises(StreamBroken):
            read_all(stream)
        assert read_all(far.take()) == b""


def test_many_streams_share_a_thread_and_a_stalled_one_holds_up_no_other(dial, far):
    with dial(HELD) as stalled, far.take() as other:
        fill(other)
        streams = [dial(ECHO) for _ in range(20)]

        assert sum(each.name == "bridges" for each in threading.enumerate()) == 1
        assert [echoed(each, b"x") for each in streams] == [b"x"] * 20
        assert not stalled.broken


def test_a_close_after_a_half_close_frees_the_far_end(dial, far):
    with dial(HELD) as stream, far.take() as other:
        send_all_and_end(stream, b"question")
        assert read_all(other) == b"question"
        stream.close()

        until(lambda: is_closed(other), "the far end to be closed")


def test_a_session_s_end_breaks_its_streams(dial, far):
    with dial(HELD) as stream, far.take() as other:
        far.why_over = "the session has ended"
        other.close()

        with pytest.raises(StreamBroken, match="the session has ended"):
            read_all(stream)


@pytest.mark.parametrize("stalled", [False, True])
def test_revoking_a_key_breaks_its_streams_and_no_others(dial, far, site, key, stalled):
    with dial(HELD) as stream, far.take() as other, dial(ECHO, site.key("acme")) as spared:
        if stalled:
            fill(other)
        site.revoke(key)

        until(lambda: is_closed(other), "the far end to be closed")
        with pytest.raises(StreamBroken, match=None if stalled else "revoked"):
            read_all(stream)
        assert echoed(spared, b"x") == b"x"


def test_a_key_s_expiry_breaks_its_streams(dial, site):
    _, key = site.keys.create("acme", expires_in=3 * SLOWNESS)

    with dial(HELD, key) as stream, pytest.raises(StreamBroken, match="expired"):
        read_all(stream)


def test_a_broken_connection_is_told_to_both_ends(dial, far, site):
    with Proxy(site.port) as proxy, dial(HELD, url=proxy.url.replace("redis", "http")) as stream:
        proxy.cut()

        with pytest.raises(StreamBroken, match="connection to the gateway broke"):
            read_all(stream)
        assert read_all(far.take()) == b""


def test_another_gateway_with_tls_has_a_limit_and_breaks_streams_as_it_stops(
    dial, far, site, tmp_path, monkeypatch
):
    public, private = certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(public))
    with Gateway(site.fleet, site.env, tls_cert=public, tls_key=private, max_streams=2) as second:
        held, echo, elsewhere = dial(HELD, url=second.url), dial(ECHO, url=second.url), dial(ECHO)
        with pytest.raises(QuotaExceeded, match="2 streams open"):
            dial(ECHO, url=second.url)
        assert echoed(echo, DATA) == DATA

        assert second.process.stop() == 0

    with pytest.raises(StreamBroken):
        read_all(held)
    assert read_all(far.take()) == b""
    assert echoed(elsewhere, b"x") == b"x"
    assert not second.process.events("a request failed")


def test_a_gateway_that_takes_no_websocket_is_named(dial, site):
    served = Served(site.redis.url, ws="none")
    try:
        with pytest.raises(ConfigError, match="upgrade it, or have the proxy"):
            dial(ECHO, url=served.url)
    finally:
        served.stop()


def test_the_url_s_path_is_kept_and_another_server_s_answer_is_refused(dial, session):
    heads = []

    def answer():
        with listening.accept()[0] as connection:
            heads.append(connection.recv(1 << 16))
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listening:
        in_background(answer)
        with pytest.raises(ConfigError, match="did not accept a WebSocket"):
            dial(ECHO, url=f"http://127.0.0.1:{listening.getsockname()[1]}/cage")

    assert heads[0].startswith(f"GET /cage/v1/sessions/{session.id}/ports/7 ".encode())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_streams_of_its_own_and_harms_none(site, key, session):
    link = Link(site.url, key, 0)
    with streams.dial(link, session.id, ECHO) as stream:
        if not (child := os.fork()):
            try:
                own = echoed(streams.dial(link, session.id, ECHO), b"child")
                link.close()
                os._exit(own != b"child")
            finally:
                os._exit(2)

        assert os.waitpid(child, 0)[1] == 0
        assert echoed(stream, b"parent") == b"parent"


def test_the_client_loads_neither_the_ledger_nor_redis(site, key, session):
    program = """if True:
        import sys, goldcage
        with goldcage.Client(sys.argv[1], key=input()) as cage:
            stream = cage.attach(sys.argv[2]).connect(7)
            stream.sendall(b"x")
            print(stream.recv(1), {"redis", "goldcage_core.ledger"} & set(sys.modules))
    """
    argv = [sys.executable, "-c", program, site.url, session.id]

    said = subprocess.run(argv, input=key, capture_output=True, text=True, timeout=WAIT)

    assert said.stdout == "b'x' set()\n", said.stderr
