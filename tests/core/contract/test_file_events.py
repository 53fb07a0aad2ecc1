"""Reading a watch's output, which any process of the sandbox could have written."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.file_events import MAX_LINE, READY, EventDecoder, FileEvent

OVERFLOW = FileEvent(kind="overflow", path=".")
GOOD = FileEvent(kind="rename", path="a/é\n", old_path="b", is_directory=True)
LINE = GOOD.model_dump_json().encode() + b"\n"


@pytest.mark.parametrize(
    "bad",
    [
        b'{"kind":"write","path":"../up"}',
        b'{"kind":"write","path":"/etc/passwd"}',
        b'{"kind":"write","path":"a\\u0000"}',
        b'{"kind":"write","path":"\\ud800"}',
        b'{"kind":"rename","path":"a","old_path":"a/../.."}',
        b'{"kind":7,"path":"a"}',
        b'{"kind":"write","path":"%s"}' % (b"x" * MAX_LINE),
        b"[" * 10_000,
        b"\xff\n\n\n",
        READY,
    ],
    ids=lambda bad: repr(bad[:50]),
)
def test_what_is_no_event_counts_as_one_overflow(bad):
    assert EventDecoder().feed(READY + b"\n" + LINE + bad + b"\n" + LINE) == [GOOD, OVERFLOW, GOOD]


def test_a_gap_is_an_overflow_and_its_two_sides_are_not_joined():
    decoder = EventDecoder()
    assert decoder.feed(READY + b"\n" + LINE[:30]) == []
    assert decoder.feed(LINE[30:] + LINE, after_gap=True) == [OVERFLOW, GOOD]


def test_an_endless_line_is_not_kept():
    decoder = EventDecoder()
    assert [each for _ in range(9) for each in decoder.feed(bytes(MAX_LINE))] == [OVERFLOW]
    assert len(decoder._line) <= MAX_LINE
    assert decoder.feed(b"\n" + LINE) == [GOOD]


@given(st.lists(st.integers(0, 400)))
def test_the_size_of_the_pieces_does_not_matter(cuts):
    data, decoder, cuts = READY + b"\n" + LINE * 5, EventDecoder(), [0, *sorted(cuts), None]
    pieces = [data[cuts[at] : cuts[at + 1]] for at in range(len(cuts) - 1)]
    assert [each for piece in pieces for each in decoder.feed(piece)] == [GOOD] * 5
    assert decoder.ready
