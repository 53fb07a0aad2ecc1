"""The readers of streamed messages and of uploads, however their bytes are cut up."""

import gzip
import struct

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_servers.e2b.sandbox.bodies import files_in
from goldcage_servers.e2b.sandbox.connect import take_messages
from goldcage_servers.gateway.problems import Problem

NAMES = st.text('aé "/;=\n', min_size=1, max_size=8)
FORMS = st.lists(st.tuples(NAMES, st.binary() | st.just(b"\r\n--x\r\n")), min_size=1, max_size=4)


def cut(data, size):
    return (data[at : at + size] for at in range(0, len(data), size))


def form(files):
    request = httpx.Request(
        "POST", "http://unused.invalid", files=[("file", each) for each in files]
    )
    return request.read(), {"content-type": request.headers["content-type"]}


def read(body, headers, size=7, most=1 << 20):
    return [(name, b"".join(content)) for name, content in files_in(cut(body, size), headers, most)]


@given(st.lists(st.binary()), st.integers(1, 20))
def test_messages_come_whole_and_in_order(messages, size):
    unread, found = bytearray(), []
    for piece in cut(b"".join(struct.pack(">BI", 0, len(m)) + m for m in messages), size):
        unread += piece
        found += take_messages(unread)
    assert (found, unread) == (messages, b"")


@pytest.mark.parametrize("header", [b"\1\0\0\0\0", b"\0\xff\0\0\0"])
def test_a_compressed_or_huge_message_is_refused_at_its_header(header):
    with pytest.raises(Problem):
        take_messages(bytearray(header))


@given(FORMS, st.integers(1, 200), st.booleans())
def test_a_forms_files_come_whole(files, size, zipped):
    body, headers = form(files)
    if zipped:
        body, headers = gzip.compress(body), headers | {"content-encoding": "GZip"}
    assert read(body, headers, size) == files


@given(FORMS, st.data())
def test_a_form_that_is_cut_short_is_refused(files, data):
    body, headers = form(files)
    with pytest.raises(Problem, match="multipart"):
        read(body[: data.draw(st.integers(0, len(body) - 4))], headers)


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (gzip.compress(bytes(2 << 20)), "unzipped"),
        (gzip.compress(b"text")[:-3], "gzip"),
        (b"x", "gzip"),
    ],
    ids=["bomb", "short", "other"],
)
def test_bad_gzip_is_refused(body, said):
    with pytest.raises(Problem, match=said):
        read(body, {"content-encoding": "gzip"})
