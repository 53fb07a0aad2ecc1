"""What the host makes of a cell's displays and exception, whatever the sandbox says."""

import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_core.contract import displays
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.cell_report import CellReport
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.session import (
    interpreter,
    notebook,
    notebook_displays,
    notebook_outputs,
)

PNG = b"\x89PNG\r\n\x1a\n"
MARK = (p.VALUE_DISPLAY, b"")


def entry(name=b"text/plain", content=b"a", figure=0):
    return struct.pack(">BBI", len(name), figure, len(content)) + name + content


def heard(frames, exited=True):
    report = CellReport()
    for kind, payload in frames:
        report.hear(kind, payload)
    return report.added_to(Outcome(status=Status.SUCCEEDED), exited=exited)


@pytest.mark.parametrize(
    "bad",
    [
        b"",
        entry()[:-1],
        entry() + b"\0",
        entry() * 2,
        entry(b"text/html\r\nSet-Cookie: a"),
        entry("text/ü".encode()),
        entry(b"image/png", b"", figure=2),
        entry(b"image/png", b"a", figure=1),
        entry(b"text/html", b"", figure=1),
        b"".join(entry(b"a/%d" % n) for n in range(displays.MAX_TYPES + 1)),
    ],
)
def test_a_display_that_is_not_in_the_layout_is_dropped_alone(bad):
    outcome = heard([(p.FIGURE, PNG), (p.DISPLAY, bad), (p.DISPLAY, entry())])
    assert (outcome.displays, outcome.displays_dropped) == ((entry(),), 1)


def test_displays_past_the_limits_are_dropped():
    many = heard([(p.DISPLAY, entry())] * 2000)
    assert (len(many.displays), many.displays_dropped) == (1016, 984)
    large = heard([(p.DISPLAY, entry(content=bytes(3 << 20)))] * 3)
    assert (len(large.displays), large.displays_dropped) == (2, 1)
    cut_short = heard([(p.DISPLAY, entry())], exited=False)
    assert (cut_short.displays, cut_short.displays_dropped) == ((), 1)


def test_figures_and_displays_take_no_more_than_was_reserved_for_both():
    shown = [entry(content=bytes(size << 20)) for size in (4, 2)]
    outcome = heard([(p.FIGURE, PNG + bytes(5 << 20)), *((p.DISPLAY, each) for each in shown)])
    assert (outcome.displays, outcome.displays_dropped) == ((shown[1],), 1)


def test_a_figure_cannot_be_multiplied_by_naming_it_again():
    named = (p.DISPLAY, entry(b"image/png", b"", figure=1))
    outcome = heard([(p.FIGURE, PNG + bytes(5 << 20)), *[named] * 1000])
    assert (len(outcome.displays), outcome.displays_dropped) == (2, 998)


ENTRIES = st.builds(
    entry, st.sampled_from([b"image/png", b"a/json", b""]), st.binary(max_size=3), st.integers(0, 2)
)
FRAMES = st.one_of(
    st.sampled_from([(p.FIGURE, PNG), MARK]),
    st.tuples(st.sampled_from([p.DISPLAY, p.DATA]), ENTRIES | st.binary(max_size=9)),
    st.tuples(st.just(p.EXCEPTION), st.binary(min_size=6, max_size=20)),
    st.tuples(st.just(p.OMITTED), st.binary(min_size=32, max_size=32)),
)


@given(st.lists(FRAMES, max_size=8))
def test_whatever_is_kept_can_be_stored_and_read(frames):
    outcome = heard(frames)
    read = displays.from_stored(displays.stored_form(outcome.displays), outcome.figures)
    assert len([dict(each) for each in read]) == len(outcome.displays)
    assert 0 <= outcome.displays_dropped < 1 << 63
    assert outcome.value_display in (None, *range(len(read)))


def test_the_values_display_is_counted_among_those_that_are_kept():
    good, bad = (p.DISPLAY, entry()), (p.DISPLAY, b"bad")
    assert heard([good, bad, good, MARK, good]).value_display == 1
    for frames in [MARK, good], [good, bad, MARK, good], [*[good] * 1017, MARK]:
        assert heard(frames).value_display is None
    assert heard([good, MARK], exited=False).value_display is None
    with pytest.raises(Broken):
        heard([good, (p.VALUE_DISPLAY, b"\0")])


def test_the_values_display_is_carried_to_the_next_worker():
    first, second = CellReport(), CellReport()
    for frame in (p.DISPLAY, entry()), MARK:
        first.hear(*frame)
    second.take_up(first.state())
    assert second.added_to(Outcome(status=Status.SUCCEEDED), exited=True).value_display == 0


@pytest.mark.parametrize(
    ("module", "count"), [(notebook, 3), (notebook_outputs, 14), (notebook_displays, 4)]
)
def test_the_notebook_which_stands_alone_agrees_with_the_host(module, count):
    ours = vars(p) | vars(displays) | {"INTERRUPT": interpreter.INTERRUPT}
    del ours["TYPE_CHECKING"]
    shared = [name for name in vars(module) if name.isupper() and name[0] != "_" and name in ours]
    assert len(shared) == count
    assert {name: vars(module)[name] for name in shared} == {name: ours[name] for name in shared}
