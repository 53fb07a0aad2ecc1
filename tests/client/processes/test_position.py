"""A reader's place in a process's output, however that is cut up, repeated and lost."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from goldcage import Cut, LogChunk
from goldcage._backends.processes.position import Position
from tests.client.processes.support import check_places

TEXT = st.text("aé語🙂", max_size=20).map(str.encode)


def pieces(data, size):
    """Some places at which to cut `size` bytes, as ranges."""
    return pairwise(sorted({0, size, *data.draw(st.lists(st.integers(0, size), max_size=6))}))


@given(TEXT, st.data())
def test_text_stays_whole_and_every_byte_is_given_once_or_counted_in_a_gap(text, data):
    position, chunks, lost = Position((0, 0)), [], False
    for start, end in pieces(data, len(text)):
        start = data.draw(st.integers(0, end))
        lost |= start > position.counts[0]
        chunks += position.accept("stdout", start, text[start:end])
    chunks += position.finish({})
    check_places(chunks, text)
    assert any(chunk.dropped for chunk in chunks) == lost
    assert all(chunk.text.encode() == chunk.data for chunk in chunks)


@given(st.binary(max_size=30), st.data())
def test_the_log_goes_on_where_the_stream_broke_off(written, data):
    followed, head, tail = (data.draw(st.integers(0, len(written))) for _ in range(3))
    head, tail = sorted((head, tail))
    cuts = {"stdout": Cut(offset=head, size=tail - head)} if tail > head else {}
    log, position = written[:head] + written[tail:], Position((0, 0))
    chunks = list(position.accept("stdout", 0, written[:followed]))
    for start, end in pieces(data, len(log)):
        logged = LogChunk(stream="stdout", data=log[start:end], attempt=1)
        chunks += position.accept_logged(logged, cuts)
    chunks += position.finish(cuts)
    check_places(chunks, written)
    missing = max(0, tail - max(head, followed))
    # A gap takes with it the characters that it cuts, of three bytes at most on each side.
    assert missing <= sum(chunk.dropped for chunk in chunks) <= missing + 6 * bool(missing)
