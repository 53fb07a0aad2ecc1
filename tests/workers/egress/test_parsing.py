"""The patterns that stand in for h11's. Run this before changing its version."""

import re

import h11
import pytest
from h11 import _abnf, _readers
from hypothesis import given
from hypothesis import strategies as st

from goldcage_workers.egress import parsing

SPACES = b" " * (1 << 20)  # h11's own patterns would take over an hour.
POST = b"POST / HTTP/1.1\r\nHost: h\r\n"


@pytest.mark.parametrize(
    "data",
    [
        POST + b"A:" + SPACES + b"\0\r\n\r\n",
        POST + b"Transfer-Encoding: chunked\r\n\r\n1;" + SPACES + b"\nx\r\n",
    ],
    ids=["before a value", "in a chunk's line"],
)
def test_a_long_line_of_spaces_is_refused_and_hangs_nothing(data):
    http = parsing.connection(h11.SERVER, 2 * len(SPACES))
    http.receive_data(data)

    with pytest.raises(h11.RemoteProtocolError, match="illegal"):
        list(iter(http.next_event, h11.NEED_DATA))


@pytest.mark.parametrize(
    ("name", "start", "end"), [("header_field", "a:", ""), ("chunk_header", "1", "\r\n")]
)
@given(st.text("a1:; \t\r\n\0", max_size=8))
def test_each_pattern_reads_what_h11_s_own_does(name, start, end, text):
    line = (start + text + end).encode()

    ours = getattr(_readers, f"{name}_re").fullmatch(line)
    theirs = re.fullmatch(getattr(_abnf, name).encode(), line)

    assert (ours and ours.groupdict()) == (theirs and theirs.groupdict())
