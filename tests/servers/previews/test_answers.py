"""The reading of a server's answer, however its bytes are divided."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.gateway.settings import MAX_HEAD
from goldcage_servers.previews.answers import Answer, NotHttp

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"
SWITCH = b"HTTP/1.1 101 Switching\r\n"


def read(data, size=1 << 16, method="GET", upgrading=False):
    """Gives the status, the length that is passed on, and the body."""
    answer, body = Answer(method, upgrading=upgrading), b""
    for at in [*range(0, len(data), size), len(data)]:
        body += answer.feed(data[at : at + size])
        if answer.complete:
            return answer.head.status, answer.head.length, body
    raise AssertionError("the end of the bytes was no end")


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize(
    ("data", "options", "wanted"),
    [
        (OK + b"Content-Length: 2 \r\n\r\nab" + OK + b"\r\nforged", {}, (200, b"2", b"ab")),
        (OK + b"Content-Length: 0\r\n\r\nnoise", {}, (200, b"0", b"")),
        (OK + b"Content-Length: 2\r\n\r\nab", {"method": "HEAD"}, (200, b"2", b"")),
        (CHUNKED, {"method": "HEAD"}, (200, None, b"")),
        (CHUNKED + b"1;x=y\r\na\r\n1\r\nb\r\n0\r\nA: b\r\n\r\n", {}, (200, None, b"ab")),
        (b"HTTP/1.1 204 None\r\nContent-Length: 2\r\n\r\nab", {}, (204, None, b"")),
        (b"HTTP/1.1 100 Go\r\n\r\nHTTP/1.0 404\n\nold", {}, (404, None, b"old")),
        (OK + UPGRADE + b"Content-Length: 2\r\n\r\nab", {}, (200, b"2", b"ab")),
        (SWITCH + UPGRADE + b"\r\n\r\nab", {"upgrading": True}, (101, None, b"\r\nab")),
    ],
)
def test_an_answer_ends_where_http_says(data, options, wanted, size):
    assert read(data, size, **options) == wanted


@pytest.mark.parametrize(
    "data",
    [
        SWITCH + b"\r\n",
        OK + b"A b: c\r\n\r\n",
        OK + b"Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        CHUNKED + b"0\r\n" + b"A: b\r\n" * 201 + b"\r\n",
        b"HTTP/1.1 150 Odd\r\nContent-Length: 2\r\n\r\nab" + OK + b"\r\n",
    ],
    ids=range(5),
)
def test_what_is_in_doubt_is_refused(data):
    with pytest.raises(NotHttp):
        read(data, upgrading=True)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 ", OK + b"A: ", CHUNKED + b"1;"])
def test_a_line_that_never_ends_is_refused(start):
    answer = Answer("GET", upgrading=False)
    answer.feed(start)
    answer.feed(b"a" * (MAX_HEAD + 1))

    with pytest.raises(NotHttp):
        answer.feed(b"a")


def test_many_small_chunks_are_passed_on_as_one():
    assert Answer("GET", upgrading=False).feed(CHUNKED + b"1\r\na\r\n" * 1000) == b"a" * 1000


WORDS = [OK, SWITCH, UPGRADE, CHUNKED, b"Content-Length: 1", b"A:", b"1", b" ", b"\r", b"\n", b"\0"]


@given(st.lists(st.sampled_from([*WORDS, b"\r\n"])), st.integers(1, 50), st.booleans())
def test_any_bytes_give_a_clean_head_or_a_refusal(words, size, upgrading):
    data, answer = OK * (len(words) % 2) + b"".join(words), Answer("GET", upgrading=upgrading)
    try:
        for at in range(0, len(data), size):
            if not answer.complete:
                answer.feed(data[at : at + size])
    except NotHttp:
        return
    for name, value in answer.head.headers if answer.head else ():
        assert not set(name + value) & set(b"\r\n\0")
