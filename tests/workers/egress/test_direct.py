"""Connections from clients that ignore the proxy, as the host and the resolver see them."""

import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_workers.guest.dns import Question
from tests.workers.egress.support import VALUE, dial, leaks, read_all, refusals, say

HEADER = b"id\1\0\0\1" + bytes(6)


def test_it_gets_the_secret_as_any_other_does(open_proxy, server):
    proxy = open_proxy(server, secret={})
    context = ssl.create_default_context(cadata=proxy.trust.decode())
    plain = dial(proxy, b"\0api.test:%d\n" % server.port)
    with context.wrap_socket(plain, server_hostname="api.test") as sock:
        sock.sendall(f"GET / HTTP/1.0\r\nAuthorization: {proxy.env['TOKEN']}\r\n\r\n".encode())
        echoed = read_all(sock)
    assert server.seen[0].headers["Authorization"] == VALUE
    assert (b"***" in echoed, leaks(echoed)) == (True, [])


@pytest.mark.parametrize(
    ("place", "host", "reason"),
    [
        ("api.example:{port}", "api.example", "not among the profile's hosts"),
        ("api.test:1", "api.test", "not among the profile's hosts"),
        ("api.test:{port}", "other.test", "the Host header is not"),
        ("api.test", "api.test", "does not name a valid host"),
        ("a" * 400, "api.test", "does not name a valid host"),
    ],
)
def test_what_the_agent_says_of_it_is_judged(open_proxy, plain, place, host, reason):
    looked_up = set()
    proxy = open_proxy(plain, resolver=lambda name: looked_up.add(name) or ["127.0.0.1"])
    say(
        proxy, f"\0{place.format(port=plain.port)}\nGET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
    )
    assert reason in refusals(proxy)[0]
    assert plain.connections == 0
    assert looked_up <= {"api.test"}


@given(st.lists(st.from_regex(r"[a-zA-Z0-9]{1,40}", fullmatch=True), min_size=1, max_size=5))
def test_an_answer_repeats_its_question(labels):
    asked = b"".join(bytes([len(each)]) + each.encode() for each in labels) + b"\0\0\1\0\1"
    question = Question(HEADER + asked + b"an option")
    assert question.name == ".".join(labels).lower()
    assert question.answer(b"addr").startswith(b"id\x85\x80\0\1\0\1" + bytes(4) + asked)
    assert question.answer(b"addr").endswith(b"\0\4addr")
    assert question.answer(None) == b"id\x85\x83\0\1" + bytes(6) + asked


@given(st.binary(max_size=40) | st.binary(max_size=8).map(lambda rest: b"\1a" + rest))
def test_any_bytes_are_a_plain_name_or_are_refused(rest):
    with suppress(ValueError):
        assert set(Question(HEADER + rest).name) <= set("abcdefghijklmnopqrstuvwxyz0123456789.-_")
