"""What the worker keeps of a process's output, and whom it holds the program back for."""

import math
import random
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import dropwhile

import pytest

from goldcage_workers.sessions import kept_output, process_output
from goldcage_workers.sessions.kept_output import HEAD
from goldcage_workers.sessions.process_notes import OutputNotes
from goldcage_workers.sessions.process_output import (
    LAG,
    RECENT,
    Follower,
    OutputBudget,
    ProcessOutput,
)
from tests.support.waiting import WAIT, until

FLOOD = random.Random(1).randbytes(4 << 20)


@pytest.fixture
def output(monkeypatch):
    monkeypatch.setattr(process_output, "UNFOLLOWED_RATE", 1 << 60)
    return ProcessOutput(OutputBudget())


@pytest.fixture
def flood(output):
    """Writes on a thread, as the program does."""

    def write():
        for at in range(0, len(FLOOD), 50_000):
            output.write("stdout", FLOOD[at : at + 50_000])

    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(write)
        output.release()


def follower(output, since=(0, 0), lossless=False):
    output.follow(made := Follower(threading.Event().set, lossless), since)
    return made


def written(output):
    return output.follow(Follower(bool, False), None)[0]


def drain(output, reader):
    return [piece for pieces in iter(lambda: output.take(reader), []) for piece in pieces]


def read_to_the_end(output, reader):
    data = bytearray()
    while len(data) < len(FLOOD):
        for piece in until(lambda: drain(output, reader), "more output"):
            assert piece.offset == len(data)
            data += piece.data
    return data


@pytest.mark.parametrize("seed", range(20))
def test_each_piece_is_true_and_each_stream_reaches_its_end(output, monkeypatch, seed):
    for name, value in {"LAG": 3000, "STALL": 0}.items():
        monkeypatch.setattr(process_output, name, value)
    monkeypatch.setattr(kept_output, "HEAD", 6000)
    output._most_recent, chance = 6000, random.Random(seed)
    written, readers = {"stdout": b"", "stderr": b""}, {}
    for _ in range(200):
        stream = chance.choices(list(written), [10, 1])[0]
        output.write(stream, data := chance.randbytes(chance.choice([1, 20, 900, 5000])))
        written[stream] += data
        if chance.random() < 0.05:
            since = tuple(chance.randint(0, len(each)) for each in written.values())
            readers[follower(output, since)] = dict(zip(written, since, strict=True)), []
        for reader, (_, pieces) in readers.items():
            pieces += output.take(reader) if chance.random() < 0.03 else []
    for reader, (reached, pieces) in readers.items():
        for piece in pieces + drain(output, reader):
            assert piece.offset >= reached[piece.stream]
            reached[piece.stream] = piece.offset + len(piece.data)
            assert piece.data == written[piece.stream][piece.offset : reached[piece.stream]]
        assert reached == {stream: len(data) for stream, data in written.items()}


def test_a_late_follower_gets_the_head_and_the_end(output, flood):
    flood().result(WAIT)
    pieces = drain(output, follower(output))
    kept = b"".join(piece.data for piece in pieces)
    assert (kept[: HEAD // 2], kept[-RECENT // 2 :]) == (FLOOD[: HEAD // 2], FLOOD[-RECENT // 2 :])
    assert len(kept) < HEAD + RECENT + 50_000
    assert drain(output, follower(output, "now")) == []


def test_tiny_writes_are_bounded_in_number_too(output):
    for _ in range(20_000):
        output.write("stdout", b"o")
        output.write("stderr", b"e")
    assert len(drain(output, follower(output))) < 5000


def test_a_follower_that_comes_just_after_the_start_misses_nothing(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "GRACE", WAIT)
    monkeypatch.setattr(process_output, "STALL", WAIT)
    output.begin(math.inf, 0)
    flood()
    until(lambda: written(output) > HEAD + RECENT - LAG, "a flood")
    assert read_to_the_end(output, follower(output)) == FLOOD


def test_one_whose_result_will_hold_all_runs_on_and_yet_drops_nothing(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "GRACE", 10 * WAIT)
    monkeypatch.setattr(process_output, "STALL", WAIT)
    output.begin(math.inf, 2 * len(FLOOD))
    flood().result(WAIT)
    reader = follower(output)
    output.trim()
    assert read_to_the_end(output, reader) == FLOOD


@pytest.mark.parametrize("let_go", ["trim", "close"])
def test_a_sessions_processes_share_a_bound_on_that(monkeypatch, let_go):
    for name, value in {"GRACE": 10 * WAIT, "EXTRA": RECENT, "UNFOLLOWED_RATE": 1 << 60}.items():
        monkeypatch.setattr(process_output, name, value)
    first, second = ProcessOutput(budget := OutputBudget()), ProcessOutput(budget)
    for each in (first, second):
        each.begin(math.inf, 2 * len(FLOOD))
    first.write("stdout", FLOOD)
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(second.write, "stdout", FLOOD)
        until(lambda: written(second), "the write")
        was_held = not writing.done() and second._held_until() > 0
        second.release()
    assert (was_held, budget.spent) == (True, True)
    if let_go == "trim":
        first._expected_until = 0
    getattr(first, let_go)()
    assert not budget.spent


def test_stalled_followers_share_one_copy(output):
    readers = [follower(output) for _ in range(50)]
    tracemalloc.start()
    try:
        for _ in range(200):
            output.write("stdout", bytes(1000))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000
    assert sum(len(piece.data) for piece in drain(output, readers[0])) == 200_000


def test_a_stalled_follower_is_skipped_but_a_lossless_one_is_not(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "STALL", 0)
    stalled, lossless = follower(output), follower(output, lossless=True)
    flood()
    assert read_to_the_end(output, lossless) == FLOOD
    gap, *rest = dropwhile(lambda piece: piece.data, drain(output, stalled))
    assert (gap.offset > HEAD + RECENT, gap.data) == (True, b"")
    assert b"".join(piece.data for piece in rest) == FLOOD[gap.offset :]


def test_no_follower_holds_a_program_past_its_timeout_or_its_cancel(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "EXTRA", 0)
    reader = follower(output, lossless=True)
    output.begin(0.01, 0)
    flood().result(WAIT)
    assert sum(len(piece.data) for piece in drain(output, reader)) < len(FLOOD)

    cancelled = ProcessOutput(OutputBudget())
    reader = follower(cancelled, lossless=True)
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(cancelled.write, "stdout", FLOOD)
        until(lambda: written(cancelled), "the write")
        assert not writing.done()
        cancelled.release()
        writing.result(WAIT)


def test_only_output_that_nobody_reads_is_paced(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "UNFOLLOWED_RATE", 1)
    reader = follower(output)
    output.write("stdout", b"read")
    output.leave(reader)
    writing = flood()
    until(lambda: written(output) > 4, "the first write")
    assert (output.follow(Follower(bool, False), None), writing.done()) == ((50_004, 0), False)


@pytest.mark.parametrize("seed", range(20))
def test_the_next_worker_gives_a_follower_what_this_one_would_have(output, seed):
    dice, other = random.Random(seed), ProcessOutput(OutputBudget())

    def write(*outputs):
        for _ in range(dice.choice([0, 3, 40])):
            stream, size = dice.choice(["stdout", "stderr"]), dice.choice([1, 5000, 200_000])
            for each in outputs:
                each.write(stream, FLOOD[:size])

    def whole(pieces):
        streams = {"stdout": {}, "stderr": {}}
        for piece in pieces:
            runs = streams[piece.stream]
            start = next((at for at in runs if at + len(runs[at]) == piece.offset), piece.offset)
            runs[start] = runs.get(start, b"") + piece.data
        return {
            name: {at: run for at, run in runs.items() if run} for name, runs in streams.items()
        }

    write(output)
    output.interrupt(True)
    other.take_up(OutputNotes.model_validate_json(output.notes().model_dump_json()))
    other.interrupt(True)
    write(output, other)
    assert whole(drain(other, follower(other))) == whole(drain(output, follower(output)))
