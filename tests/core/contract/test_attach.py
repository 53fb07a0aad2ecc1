"""The messages of a stream that is attached to a process."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract import attach
from goldcage_core.contract.attach import BadMessage, Decoder, encode

COUNT, SIZE, DATA = st.integers(0, 2**64 - 1), st.integers(0, 65_535), st.binary(max_size=50)
SINCE = st.none() | st.just("now") | st.tuples(COUNT, COUNT)
MESSAGES = st.one_of(
    st.builds(
        attach.Hello, st.binary(min_size=16, max_size=16), SINCE, COUNT, COUNT, st.booleans()
    ),
    st.builds(attach.Input, COUNT, DATA),
    st.builds(attach.CloseStdin, COUNT),
    st.builds(attach.Resize, COUNT, SIZE, SIZE),
    st.builds(attach.Signal, COUNT, st.integers(0, 255)),
    st.builds(attach.Attached, SIZE, st.booleans(), COUNT, COUNT, COUNT, COUNT),
    st.builds(attach.Output, st.sampled_from(["stdout", "stderr"]), COUNT, DATA),
    st.builds(attach.Taken, COUNT, COUNT),
    st.builds(attach.Refused, st.text(max_size=20)),
    st.sampled_from([attach.InputClosed(), attach.Ended()]),
)


@given(st.lists(MESSAGES, max_size=6), st.integers(1, 80))
def test_messages_come_back_however_their_bytes_are_cut(messages, size):
    data, decoder = b"".join(map(encode, messages)), Decoder()
    pieces = (data[at : at + size] for at in range(0, len(data), size))
    assert [each for piece in pieces for each in decoder.feed(piece)] == messages


@given(MESSAGES, st.binary(max_size=60))
def test_any_payload_is_a_message_of_its_kind_or_a_clear_error(message, payload):
    with suppress(BadMessage):
        (found,) = Decoder().feed(encode(message)[:1] + len(payload).to_bytes(4) + payload)
        assert type(found) is type(message)


def test_version_one_keeps_its_layout():
    hello = attach.Hello(b"w" * 16, (1, 2), 3, 4, True)
    counts = b"".join(each.to_bytes(8) for each in (1, 2, 3, 4))
    assert encode(hello) == b"\1\0\0\0\x33\1" + b"w" * 16 + b"\2" + counts + b"\1"
    assert encode(attach.Output("stderr", 5, b"hi")) == b"B\0\0\0\x0b\1\0\0\0\0\0\0\0\5hi"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"\x7f\0\0\0\0", "no message of kind 127"),
        (b"\2\xff\xff\xff\xff", "send 65,536 at most"),
        (b"\1\0\0\0\1\2", "speaks version 2"),
    ],
)
def test_a_fault_is_named_as_soon_as_it_shows(data, words):
    with pytest.raises(BadMessage, match=words):
        Decoder().feed(data)
