"""Where a secret goes, and that it does not come back."""

import base64
import gzip
import html
import json
import threading
import zlib
from contextlib import closing
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.errors import ConfigError
from goldcage_workers.egress import conversation
from goldcage_workers.egress.blanking import Blanker
from tests.support.waiting import WAIT
from tests.workers.egress.support import (
    VALUE,
    Server,
    chunk,
    dial,
    get,
    https,
    leaks,
    read_all,
    reply,
    say,
)

RAW, STARS = VALUE.encode(), b"*" * len(VALUE)
TEXT, BLANKED = b"<%s>" % RAW, b"<%s>" % STARS
STREAM = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"


def test_the_value_goes_into_its_one_header_and_nowhere_else(open_proxy, server):
    proxy = open_proxy(server, secret={"header": "X-Api-Key"})
    token = proxy.env["TOKEN"]
    assert not leaks(repr(proxy.env).encode() + proxy.trust)
    assert token != open_proxy(server, secret={}).env["TOKEN"]
    with closing(https(proxy, server)) as connection:
        headers = {"Authorization": token, "x-api-KEY": f"k={token},{token}", "Range": "bytes=0-3"}
        connection.request("POST", f"/{token}", token, headers)
        assert not leaks(connection.getresponse().read())
    (seen,) = server.seen
    assert seen.headers["X-Api-Key"] == f"k={VALUE},{token}"
    assert seen.path[1:] == seen.body.decode() == seen.headers["Authorization"] == token
    assert seen.headers["Range"] is None


def test_what_a_secrets_host_has_stored_cannot_be_fetched_in_slices(open_proxy, plain):
    proxy = open_proxy(plain, secret={})
    for host in "api.test", "other.test":
        say(proxy, f"GET http://{host}:{plain.port}/ HTTP/1.0\r\nRange: bytes=0-3\r\n\r\n".encode())
    assert [each.headers["Range"] for each in plain.seen] == [None, "bytes=0-3"]


def test_another_listed_host_gets_only_the_placeholder(open_proxy, authority):
    with Server(authority.posing_as("other.test")) as other:
        proxy = open_proxy(other, secret={})
        get(proxy, other, host="other.test", Authorization=proxy.env["TOKEN"])
    assert other.seen[0].headers["Authorization"] == proxy.env["TOKEN"]
    assert proxy.decisions[0].secrets == ()


@pytest.mark.parametrize("pair", ["{}:", "m:{}", "me:{}", "you:{}"])
def test_basic_is_decoded_and_its_echo_blanked(open_proxy, server, pair):
    def basic(token):
        return "Basic " + base64.b64encode(pair.format(token).encode()).decode()

    proxy = open_proxy(server, secret={})
    echoed = json.loads(get(proxy, server, Authorization=basic(proxy.env["TOKEN"])).body)
    assert server.seen[0].headers["Authorization"] == basic(VALUE)
    other = basic("".join(chr(ord(each) ^ 0x7F) for each in VALUE))
    for shown, real, unlike in zip(echoed["Authorization"], basic(VALUE), other, strict=True):
        assert shown == "*" or real == unlike


@pytest.mark.parametrize("fault", ["unknown authority", "another name"])
def test_a_server_that_cannot_prove_itself_gets_nothing(open_proxy, authority, monkeypatch, fault):
    if fault == "unknown authority":
        monkeypatch.delenv("GOLDCAGE_EGRESS_CA_FILE")
    with Server(authority.posing_as("b.test" if fault == "another name" else "api.test")) as server:
        proxy = open_proxy(server, secret={})
        response = get(proxy, server, Authorization=proxy.env["TOKEN"])
    assert (response.status, server.seen) == (502, [])
    assert b"certificate could not be verified" in response.body


@pytest.mark.parametrize("tunnelled", [False, True])
@pytest.mark.parametrize("basic", [False, True])
def test_a_secret_travels_in_clear_only_if_its_grant_says_so(open_proxy, plain, tunnelled, basic):
    def send(proxy, token):
        given = f"Basic {base64.b64encode(f'me:{token}'.encode()).decode()}" if basic else token
        place = f"api.test:{plain.port}"
        rest = f"HTTP/1.0\r\nHost: {place}\r\nAuthorization: {given}\r\n\r\n"
        if not tunnelled:
            return say(proxy, f"GET http://{place}/ {rest}".encode())
        with dial(proxy, f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n\r\n".encode()) as sock:
            sock.recv(4096)
            sock.sendall(f"GET / {rest}".encode())
            return read_all(sock)

    proxy = open_proxy(plain, secret={})
    assert b"403 Goldcage: a secret travels only over TLS" in send(proxy, proxy.env["TOKEN"])
    assert (plain.connections, [each.secrets for each in proxy.decisions]) == (0, [()])
    assert b"200 OK" in send(proxy, "no secret")

    proxy = open_proxy(plain, secret={"plain_http": True})
    assert b"200 OK" in send(proxy, proxy.env["TOKEN"])
    assert leaks(plain.seen[-1].headers["Authorization"].encode())


def test_a_secret_is_never_sent_in_the_clear_to_the_tls_port(open_proxy, monkeypatch):
    monkeypatch.setattr(conversation, "Upstream", None)  # No connection may be tried.
    proxy = open_proxy(
        hosts=["127.0.0.1:443"], secret={"hosts": ["127.0.0.1:443"], "plain_http": True}
    )
    text = f"GET http://127.0.0.1:443/ HTTP/1.0\r\nAuthorization: {proxy.env['TOKEN']}\r\n\r\n"
    assert b"only over TLS" in say(proxy, text.encode())


def test_the_ca_file_reads_however_it_was_saved(
    open_proxy, authority, server, tmp_path, monkeypatch
):
    for encoding in "utf-8-sig", "utf-16":
        file = tmp_path / encoding
        file.write_text(f"# Zürich\n{authority.pem.decode()}", encoding, newline="\r\n")
        monkeypatch.setenv("GOLDCAGE_EGRESS_CA_FILE", str(file))
        assert get(open_proxy(server), server).status == 200
    (tmp_path / "empty").touch()
    for name, words in ("empty", "holds no PEM certificate"), ("absent", "cannot read"):
        monkeypatch.setenv("GOLDCAGE_EGRESS_CA_FILE", str(tmp_path / name))
        with pytest.raises(ConfigError, match=words):
            open_proxy(server)


def test_an_echo_is_blanked_in_every_part_of_a_reply(open_proxy, server):
    server.routes["/"] = (
        b"HTTP/1.1 103 %s\r\nLink: %s\r\n\r\n" % (RAW, RAW)
        + b"HTTP/1.1 401 %s\r\nX-Echo: %s\r\nTransfer-Encoding: chunked\r\n\r\n" % (TEXT, TEXT)
        + b"".join(chunk(bytes([byte])) for byte in TEXT)
        + b"0\r\nX-Trailer: %s\r\n\r\n" % RAW
    )
    proxy = open_proxy(server, secret={})
    response = get(proxy, server)
    assert (
        response.reason.encode() == response.headers["X-Echo"].encode() == response.body == BLANKED
    )
    url = f"https://api.test:{server.port}/"
    assert not leaks(say(proxy, f"GET {url} HTTP/1.1\r\nHost: api.test\r\n\r\n".encode()))


@pytest.mark.parametrize(
    ("coding", "packed"),
    [
        ("gzip", gzip.compress(TEXT, mtime=0)),
        ("GZIP, identity", gzip.compress(TEXT[:9], mtime=0) + gzip.compress(TEXT[9:], mtime=0)),
        ("deflate", zlib.compress(TEXT)),
        ("deflate", zlib.compress(TEXT, wbits=-15)),
    ],
    ids=["gzip", "members", "deflate", "bare deflate"],
)
def test_a_compressed_echo_is_blanked(open_proxy, server, coding, packed):
    dripped = b"".join(chunk(bytes([byte])) for byte in packed) + chunk(b"")
    server.routes["/"] = reply(packed, f"Content-Encoding: {coding}")
    server.routes["/drip"] = STREAM + f"Content-Encoding: {coding}\r\n\r\n".encode() + dripped
    proxy = open_proxy(server, secret={})
    for path in server.routes:
        response = get(proxy, server, path, Accept_Encoding="br, gzip")
        assert (response.body, response.headers["Content-Encoding"]) == (BLANKED, None)
    assert server.seen[0].headers["Accept-Encoding"] == "identity"


@pytest.mark.parametrize("coding", ["br", "zstd", "gzip, gzip", "gzip\r\nContent-Encoding: gzip"])
def test_an_encoding_that_cannot_be_read_passes_only_where_there_is_no_secret(
    open_proxy, server, coding
):
    server.routes["/"] = reply(b"opaque", f"Content-Encoding: {coding}")
    response = get(open_proxy(server, secret={}), server)
    assert (response.status, b"cannot be searched" in response.body) == (502, True)
    assert get(open_proxy(server), server).body == b"opaque"


def test_a_broken_reply_is_not_quoted(open_proxy, server):
    server.routes["/"] = b"HTTP/1.1 200 OK\r\nbad header %s\r\n\r\n" % RAW
    proxy = open_proxy(server, secret={})
    response = get(proxy, server)
    assert response.status == 502
    assert not leaks(f"{response.reason} {response.body} {proxy.decisions}".encode())


def test_our_own_fault_is_logged_without_its_message(open_proxy, server, monkeypatch, caplog):
    def fail(*_):
        raise ValueError(VALUE)

    monkeypatch.setattr(conversation, "Upstream", fail)
    assert get(open_proxy(server, secret={}), server).status == 500
    (record,) = caplog.records
    assert (record.cause, leaks(repr(vars(record)).encode())) == ("ValueError", [])
    caplog.clear()


@pytest.mark.parametrize("packed", [False, True])
def test_events_arrive_as_they_are_sent(open_proxy, server, packed):
    heard, packer = threading.Semaphore(0), zlib.compressobj(wbits=31)

    def events(_):
        yield STREAM + (b"Content-Encoding: gzip\r\n\r\n" if packed else b"\r\n")
        for event in b"data: 1\n", b"data: %s\n" % RAW:
            yield chunk(
                packer.compress(event) + packer.flush(zlib.Z_SYNC_FLUSH) if packed else event
            )
            heard.acquire(timeout=2 * WAIT)

    server.routes["/"] = events
    with closing(https(open_proxy(server, secret={}), server)) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        for expected in b"data: 1\n", b"data: %s\n" % STARS:
            assert response.readline() == expected
            heard.release()


def test_common_spellings_are_blanked():
    value = 'p&ss "wörd"/x'
    blanker = Blanker([value.encode()])
    for text in quote(value), json.dumps(value)[1:-1], html.escape(value), value.encode().hex():
        assert blanker.whole(f"[{text}]".encode()) == b"[%s]" % (b"*" * len(text.encode()))


@given(
    st.lists(st.sampled_from([RAW, RAW[:9], RAW[3:12], b"\n", b"x" * 70, base64.b64encode(RAW)])),
    st.lists(st.integers(0, 400)),
)
def test_it_does_not_matter_where_a_reply_is_cut(parts, cuts):
    data, blanker = b"".join(parts), Blanker([RAW, RAW[3:12]])
    edges = [0, *sorted(cuts), None]
    shown = b"".join(blanker.stream(data[edges[i] : edges[i + 1]] for i in range(len(cuts) + 1)))
    assert (shown, len(shown)) == (blanker.whole(data), len(data))
    assert shown.count(STARS) >= data.count(RAW)
    assert (leaks(shown), RAW[3:12] in shown) == ([], False)


def test_what_is_held_back_does_not_tell_a_right_guess_from_a_wrong_one():
    def released(guess):
        return len(next(Blanker([RAW]).stream([b"." * 200 + guess])))

    assert released(RAW[:5]) == released(b"wrong")
