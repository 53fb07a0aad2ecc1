"""Where a request may go, and in what form."""

import socket
import ssl
from contextlib import closing

import pytest

from goldcage import EgressDecision
from tests.support.waiting import until
from tests.workers.egress.support import Server, dial, get, https, read_all, refusals, say, tunnel

GET = "GET http://api.test:PORT/ HTTP/1.1\r\nHost: api.test:PORT\r\n"
POST = GET.replace("GET", "POST")
CHUNKED = "Transfer-Encoding: chunked\r\n"


def spelt(text, server):
    return text.replace("PORT", str(server.port)).encode("latin-1")


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("GET http://api.test:PORT/ HTTP/1.1\r\nHost: other.test:PORT\r\n\r\n", 403),
        ("GET http://api.test:PORT/ HTTP/1.1\r\nHost: api.test:1\r\n\r\n", 403),
        ("GET http://api.test:PORT@other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n", 400),
        ("GET http://127.1:PORT/ HTTP/1.1\r\nHost: 127.1\r\n\r\n", 400),
        ("GET ftp://api.test:PORT/ HTTP/1.1\r\nHost: api.test\r\n\r\n", 400),
        ("GET / HTTP/1.1\r\nHost: api.test:PORT\r\n\r\n", 400),
        ("CONNECT api.test HTTP/1.0\r\n\r\n", 400),
        ("CONNECT api.test:1 HTTP/1.0\r\n\r\n", 403),
        (f"CONNECT api.test:PORT HTTP/1.0\r\n\r\n{GET}\r\n", 400),
        (f"{GET}Host: other.test\r\n\r\n", 400),
        (f"{POST}Content-Length: 5\r\n{CHUNKED}\r\n0\r\n\r\n", 400),
        (f"{POST}Content-Length: 0\r\nContent-Length: 5\r\n\r\nhello", 400),
        (f"{POST}Content-Length: +5\r\n\r\nhello", 400),
        (f"{POST}Transfer-Encoding : chunked\r\n\r\n0\r\n\r\n", 400),
        (f"{POST}Transfer_Encoding: chunked\r\n\r\n", 400),
        (f"{POST}Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n", 400),
        (f"{POST.replace('1.1', '1.0')}{CHUNKED}\r\n0\r\n\r\n", 400),
        (f"{GET}X: a\rHost: other.test\r\n\r\n", 400),
        (f"{GET}Connection: upgrade\r\nUpgrade: WebSocket\r\n\r\n", 501),
        (f"{GET.replace('GET', 'TRACE')}\r\n", 405),
        ("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505),
        pytest.param(f"{GET}X: {'a' * 70_000}\r\n\r\n", 431, id="long"),
        pytest.param(f"{GET}X: {'a' * 7_000_000}", 431, id="endless"),
        pytest.param(GET + "X: a\r\n" * 200 + "\r\n", 431, id="many"),
    ],
)
def test_a_refused_request_reaches_no_server_and_is_told_why(open_proxy, plain, text, status):
    proxy = open_proxy(plain)
    heard = say(proxy, spelt(text, plain)).decode()
    (reason,) = refusals(proxy)
    assert heard.startswith(f"HTTP/1.1 {status} Goldcage: {reason}\r\n")
    assert heard.endswith(f"\r\n\r\nGoldcage: {reason}\n")
    assert plain.connections == 0


def test_a_dropped_header_does_not_pass_with_underscores(open_proxy, plain):
    text = "GET http://api.test:PORT/ HTTP/1.0\nX_Forwarded_Host: other.test\nX_Kept: 1\n\n"
    say(open_proxy(plain), spelt(text, plain))
    assert list(plain.seen[0].headers) == ["Host", "X_Kept"]


def test_a_request_is_written_afresh(open_proxy, plain):
    text = (
        f"POST HTTP://API.test.:PORT?q#f HTTP/1.1\nHost: api.TEST\n{CHUNKED}Upgrade: h2c\n"
        "Connection: Host, Transfer-Encoding, X-Hop\nX-Hop: 1\nX-Forwarded-Host: other.test\n"
        "Proxy-Authorization: x\nX-Kept: a\n b\n\n2;ext=1\r\nhi\r\n0\r\nHost: other.test\r\n\r\n"
    )
    assert say(open_proxy(plain), spelt(text, plain)).startswith(b"HTTP/1.1 200 ")
    (seen,) = plain.seen
    assert (seen.path, seen.body) == ("/?q", b"hi")
    assert dict(seen.headers) == {
        "Host": f"api.test:{plain.port}",
        "X-Kept": "a b",
        "Transfer-Encoding": "chunked",
    }


def test_a_connection_is_not_used_again_after_a_body_that_a_server_might_ignore(open_proxy, plain):
    say(open_proxy(plain), spelt(f"{GET}\r\n{GET}Content-Length: 2\r\n\r\nhi{GET}\r\n", plain))
    assert (len(plain.seen), plain.connections) == (3, 2)


def test_each_request_on_a_connection_is_judged(open_proxy, plain):
    proxy = open_proxy(plain)
    with Server() as unlisted:
        heard = say(proxy, spelt(f"{GET}\r\n", plain) + spelt(f"{GET}\r\n", unlisted))
        assert (len(plain.seen), unlisted.connections) == (1, 0)
    assert b"HTTP/1.1 403 " in heard


@pytest.mark.parametrize(
    "text",
    [
        "GET / HTTP/1.1\r\nHost: other.test:PORT\r\n\r\n",
        "GET https://other.test:PORT/ HTTP/1.1\r\nHost: api.test:PORT\r\n\r\n",
        "GET http://api.test:PORT/ HTTP/1.1\r\nHost: api.test:PORT\r\n\r\n",
        "CONNECT other.test:PORT HTTP/1.1\r\nHost: api.test:PORT\r\n\r\n",
    ],
)
def test_a_tunnel_leads_to_its_own_host_only(open_proxy, server, text):
    with tunnel(open_proxy(server), "api.test", server.port) as sock:
        sock.sendall(spelt(text, server))
        assert sock.recv(4096).startswith(b"HTTP/1.1 40")
    assert server.connections == 0


def test_another_tls_name_is_refused(open_proxy, server):
    with tunnel(open_proxy(server), "api.test", server.port, name="other.test") as sock:
        sock.sendall(spelt("GET / HTTP/1.0\r\n\r\n", server))
        assert b"the TLS name is not the host" in sock.recv(4096)
    assert server.connections == 0


def test_a_client_that_distrusts_the_proxy_leaves_a_hint(open_proxy, server):
    proxy, other = open_proxy(server), open_proxy(server)
    proxy.trust = other.trust
    with pytest.raises(ssl.SSLCertVerificationError):
        tunnel(proxy, "api.test", server.port)
    assert "must trust $SSL_CERT_FILE" in until(lambda: refusals(proxy))[0]


def test_a_name_is_resolved_once_and_the_checked_address_is_used(open_proxy, server):
    asked = []
    proxy = open_proxy(server, resolver=lambda name: asked.append(name) or ["127.0.0.1"])
    with closing(https(proxy, server)) as connection:
        for _ in range(2):
            connection.request("GET", "/", body="ends the server's connection")
            assert connection.getresponse().read()
    assert (asked, server.connections) == (["api.test"], 2)


def test_a_listed_name_does_not_open_loopback(open_proxy, plain):
    proxy = open_proxy(hosts=[f"api.test:{plain.port}"])
    assert b"not public" in say(proxy, spelt(f"{GET}\r\n", plain))
    assert plain.connections == 0


def test_a_server_that_is_down_is_told_from_a_refusal(open_proxy, plain):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        plain.port = deaf.getsockname()[1]
        proxy = open_proxy(plain)
        assert say(proxy, spelt(f"{GET}\r\n", plain)).startswith(b"HTTP/1.1 502 ")
    assert [(d.allowed, d.reason) for d in proxy.decisions] == [
        (True, "the host could not be reached")
    ]


def test_alike_decisions_are_merged_with_their_traffic(open_proxy, server):
    proxy = open_proxy(server, secret={})
    server.routes["/"] = answer = b"HTTP/1.1 204 No Content\r\n\r\n"
    get(proxy, server, Authorization=proxy.env["TOKEN"])
    get(proxy, server)
    (decision,) = proxy.decisions
    assert 100 < decision.bytes_sent < 300
    assert decision == EgressDecision(
        host="api.test",
        port=server.port,
        allowed=True,
        reason="listed in the profile",
        secrets=("TOKEN",),
        connections=2,
        bytes_sent=decision.bytes_sent,
        bytes_received=2 * len(answer),
    )


def test_refusals_are_bounded_and_cannot_hide_what_was_allowed(open_proxy, server):
    proxy = open_proxy(server)
    for name in ["\x1b[2J", "a" * 300, *(f"n{number}.invalid" for number in range(200))]:
        with dial(proxy) as sock:
            sock.sendall(f"CONNECT {name}:443 HTTP/1.0\r\n\r\n".encode())
            read_all(sock)
    get(proxy, server)
    *named, others, allowed = proxy.decisions
    assert [each.host for each in named[:3]] == ["(unknown)", "(unknown)", "n0.invalid"]
    assert (len(named), others.host, others.connections) == (50, "(others)", 152)
    assert (allowed.host, allowed.allowed) == ("api.test", True)


def test_the_sandbox_keeps_its_own_loopback_unless_the_profile_names_it(open_proxy):
    others = ",0.0.0.0,sandbox"
    assert open_proxy(hosts=["api.test"]).env["no_proxy"] == "localhost,127.0.0.1,::1" + others
    assert open_proxy(hosts=["127.0.0.1:81", "[::1]"]).env["no_proxy"] == "localhost" + others
