"""The host against a stand-in agent that says anything at all."""

import time
import tracemalloc
from itertools import chain, count, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link import collection, exchange, execution, greeting
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.scripted import DONE, EXIT, READY, Scripted
from tests.workers.support import Recorder, run


def file(name, content, size=None):
    header = (len(content) if size is None else size).to_bytes(8, "big") + name
    return frame(p.FILE, header) + (frame(p.DATA, content) if content else b"")


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(exchange, "LOAD_PATIENCE", 1)
    monkeypatch.setattr(execution, "STOP_GRACE", 0.1)
    monkeypatch.setattr(collection, "PATIENCE", 1)


NAMES = st.sampled_from([b"a", b"b/c", b"../a", b"/a", b"a//b", b"a\n", b"\xff", b"", b"z" * 2000])
PIECES = st.one_of(
    st.sampled_from([READY, EXIT, DONE]),
    st.builds(frame, st.integers(0, 33), st.binary(max_size=12)),
    st.builds(frame, st.sampled_from([p.STDOUT, p.STDERR]), st.binary(min_size=1, max_size=40)),
    st.builds(file, NAMES, st.binary(max_size=30), st.none() | st.integers(0, 2**64 - 1)),
    st.builds(lambda why, name: frame(p.NO_FILE, bytes([why]) + name), st.integers(0, 9), NAMES),
    st.binary(max_size=8),
)


@settings(max_examples=400)
@given(st.sampled_from([[], [READY], [READY, EXIT]]), st.lists(PIECES, max_size=8))
def test_any_stream_ends_cleanly_within_the_limits(opening, pieces):
    sink = Recorder()
    with Scripted([b"".join(opening + pieces)]) as sandbox:
        try:
            outcome, _ = run(
                sandbox, "", sink=sink, outputs=["**"], max_output=9, max_file_bytes=40
            )
        except (SandboxStartError, InvalidAction) as error:
            assert str(error).isprintable()  # noqa: PT017
            assert sink.events == []
            return
    assert sink.events == ["beginning", "ended"]
    assert all(len(kept) <= 9 for kept in sink.streams.values())
    assert sum(map(len, sink.files.values())) <= 40
    assert all(p.safe_name(name.encode()) for name in sink.files)
    assert all(name.isprintable() and len(name) <= 1024 for name in outcome.file_errors)
    assert sandbox.spoiled or not sandbox.killed


# No byte of these is part of a longer character. test_cuts.py has those.
WRITES = st.lists(st.lists(st.integers(0, 127) | st.just(255), min_size=1, max_size=30).map(bytes))


@given(WRITES, st.integers(0, 60), st.integers(1, 9))
def test_the_head_and_tail_are_kept_however_the_stream_is_cut(writes, cap, step):
    wire = b"".join([READY, *(frame(p.STDOUT, data) for data in writes), EXIT, DONE])
    with Scripted([wire[at : at + step] for at in range(0, len(wire), step)]) as sandbox:
        outcome, sink = run(sandbox, "", max_output=cap)
    whole = b"".join(writes)
    cut = whole[: cap // 2] + whole[len(whole) - (cap - cap // 2) :]
    assert sink.streams["stdout"] == (cut if len(whole) > cap else whole)
    assert (outcome.status, outcome.truncated) == ("succeeded", len(whole) > cap)
    assert not outcome.files_lost


@pytest.mark.parametrize(
    "lie",
    [
        bytes([p.STDOUT]) + bytes(4) + b"\xff\xff\xff\xff",
        frame(p.STDOUT),
        frame(99),
        frame(p.EXIT, b"\0"),
        frame(p.FAULT, b"the action's own words"),
        file(b"a", b"early"),
    ],
)
def test_a_broken_frame_loses_the_action_at_once_and_keeps_its_output(lie):
    with Scripted([READY, frame(p.STDOUT, b"so far"), lie], hang_up=False) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["a"])
    assert (outcome.status, sink.streams["stdout"], sandbox.killed) == ("lost", b"so far", True)
    assert "own words" not in outcome.error
    assert list(outcome.file_errors) == ["a"]


@pytest.mark.parametrize(
    "lie",
    [
        file(b"../b", b"x"),
        file(b"/b", b"x"),
        file(b"b\x1b", b"x"),
        file(b"not/asked", b"x"),
        file(b"a", b"again"),
        file(b"b", b"x" * 7),
        file(b"b", b"more", size=1),
        file(b"b", b"x", size=2),
        frame(p.NO_FILE, b"\xffb"),
    ],
)
def test_a_lie_about_files_ends_the_collection_and_leaves_the_status(lie):
    with Scripted([READY, EXIT, file(b"a", b"true"), lie, DONE]) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["a", "*", "../b", "/b"], max_file_bytes=10)
    assert (outcome.status, sink.files) == ("succeeded", {"a": b"true"})
    assert "*" in outcome.file_errors
    assert "a" not in outcome.file_errors
    assert sandbox.spoiled


def test_files_without_end_are_cut_off():
    files = (file(b"%d" % number, b"") for number in count())
    with Scripted(chain([READY, EXIT], files)) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["*"])
    assert p.MAX_FILES <= len(sink.files) <= p.MAX_FILES + 2
    assert "*" in outcome.file_errors


def test_an_endless_flood_ends_at_the_deadline_in_flat_memory(impatient):
    tracemalloc.start()
    try:
        with Scripted(chain([READY], repeat(frame(p.STDOUT, bytes(p.MAX_PAYLOAD))))) as sandbox:
            outcome, _ = run(sandbox, "", timeout=1, max_output=1000)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (outcome.status, outcome.truncated, sandbox.killed) == ("timed_out", True, True)
    assert peak < 2 << 20


@pytest.mark.parametrize("inputs", [{}, {"stdin": lambda: [bytes(8 << 20)]}])
def test_an_agent_that_stalls_before_the_start_never_began(impatient, inputs):
    with Scripted([], hang_up=False) as sandbox, pytest.raises(SandboxStartError, match="stopped"):
        run(sandbox, "", **inputs)


def test_an_agent_that_stalls_in_a_frame_times_out(impatient):
    with Scripted([READY + frame(p.STDOUT, b"half")[:-1]], hang_up=False) as sandbox:
        outcome, _ = run(sandbox, "", timeout=0.1)
    assert (outcome.status, sandbox.killed) == ("timed_out", True)


def test_an_agent_that_stalls_in_a_file_delivers_none_of_it(impatient):
    with Scripted([READY + EXIT + file(b"a", b"x", size=2)], hang_up=False) as sandbox:
        outcome, sink = run(sandbox, "", outputs=["a"])
    assert (outcome.status, sink.files, list(outcome.file_errors)) == ("succeeded", {}, ["a"])
    assert outcome.files_lost


def test_a_punctual_exit_counts_though_the_host_was_stalled():
    frames = [READY, *[frame(p.STDOUT, bytes(40_000))] * 2, EXIT, DONE]
    with Scripted(frames, hang_up=False) as sandbox:
        sandbox._thread.join()
        outcome, _ = run(sandbox, "", sink=Recorder(lambda _: time.sleep(0.2)), timeout=0.1)
    assert outcome.status == "succeeded"


def test_an_unsafe_input_name_is_never_sent():
    with Scripted([READY]) as sandbox, pytest.raises(SandboxStartError, match="relative path"):
        run(sandbox, "", files={"../x": lambda: [b""]})


@pytest.mark.parametrize("answer", [b"", frame(p.HELLO, p.MAGIC + b"\x01" + bytes(16)), READY])
def test_a_greeting_must_echo_the_nonce(shape, answer):
    with Scripted([answer]) as sandbox, pytest.raises(SandboxStartError):
        greeting.greet(sandbox.stream, shape, 10)
