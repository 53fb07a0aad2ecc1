"""What is kept of a stream past its cap, and the count of what is not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract.result import Cut
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from goldcage_workers.guest.streams import Output
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.support import run

TEXT = st.text("aé語🙂\n", max_size=80).map(str.encode)
BINARY = st.binary(max_size=200).map(b"\xff".__add__)
WRITES = st.lists(st.tuples(st.integers(1, 40), st.booleans()), min_size=1)


class Wire(list):
    def send(self, kind, payload):
        self.append(frame(kind, payload))


def through_both_ends(whole, writes, cap):
    """Each of `writes` is a size, and whether the agent then sends what it holds."""
    output, at, turn = Output((wire := Wire()).send, p.STDOUT, cap), 0, 0
    while at < len(whole):
        size, flush = writes[turn % len(writes)]
        output.add(whole[at : at + size])
        if flush:
            output.flush()
        at, turn = at + size, turn + 1
    output.flush()
    with Scripted([b"".join([READY, *wire, EXIT, DONE])]) as sandbox:
        outcome, sink = run(sandbox, "", max_output=cap)
    kept, cut = sink.streams["stdout"], outcome.cuts.get("stdout")
    assert outcome.status == "succeeded"
    assert outcome.truncated == bool(cut) == (len(whole) > cap)
    assert kept == (whole[: cut.offset] + whole[cut.offset + cut.size :] if cut else whole)
    return kept


@given(TEXT, WRITES, st.integers(0, 60))
def test_text_is_cut_between_characters_and_the_cut_is_exact(whole, writes, cap):
    kept = through_both_ends(whole, writes, cap)
    kept.decode()
    assert min(len(whole), cap - 6) <= len(kept) <= cap


@given(BINARY, WRITES, st.integers(2, 60))
def test_binary_keeps_exactly_its_halves(whole, writes, cap):
    assert len(through_both_ends(whole, writes, cap)) == min(len(whole), cap)


def dropped(count, kind=p.STDOUT):
    return frame(p.DROPPED, bytes([kind]) + count.to_bytes(8))


@pytest.mark.parametrize(
    "lie",
    [
        dropped(1, p.STDERR),
        dropped(0),
        dropped(1, p.EXIT),
        frame(p.DROPPED),
        dropped(1)[:4] + b"\1\13",
    ],
)
def test_a_count_that_no_agent_could_give_loses_the_action(lie):
    with Scripted([READY, frame(p.STDOUT, b"0123456789"), lie, EXIT, DONE]) as sandbox:
        assert run(sandbox, "", max_output=4)[0].status == "lost"


def test_a_boast_stays_a_number_that_json_can_carry():
    frames = [frame(p.STDOUT, b"0123456789"), *[dropped(2**64 - 1)] * 3]
    with Scripted([READY, *frames, EXIT, DONE]) as sandbox:
        outcome, sink = run(sandbox, "", max_output=4)
    assert (sink.streams["stdout"], outcome.cuts) == (
        b"01",
        {"stdout": Cut(offset=2, size=2**53 - 1)},
    )
