"""What the worker keeps of a process's output, and whom it holds the program back for."""

import math
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage_workers.sessions import process_output
from goldcage_workers.sessions.process_output import (
    HEAD,
    LAG,
    RECENT,
    Follower,
    Pace,
    ProcessOutput,
)
from tests.support.waiting import WAIT, until

FLOOD = random.Random(1).randbytes(4 << 20)


@pytest.fixture
def output(monkeypatch):
    monkeypatch.setattr(process_output, "UNFOLLOWED_RATE", 1 << 60)
    return ProcessOutput(Pace())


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
    for name, value in {"HEAD": 6000, "LAG": 3000, "STALL": 0}.items():
        monkeypatch.setattr(process_output, name, value)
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
    output.begin(math.inf)
    flood()
    until(lambda: output.follow(Follower(bool, False), None)[0] > HEAD + RECENT - LAG, "a flood")
    assert read_to_the_end(output, follower(output)) == FLOOD


def test_a_stalled_follower_is_skipped_but_a_lossless_one_is_not(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "STALL", 0)
    stalled, lossless = follower(output), follower(output, lossless=True)
    flood()
    assert read_to_the_end(output, lossless) == FLOOD
    gap, *rest = drain(output, stalled)
    assert (gap.offset > 0, gap.data) == (True, b"")
    assert b"".join(piece.data for piece in rest) == FLOOD[gap.offset :]


def test_no_follower_holds_a_program_past_its_timeout_or_its_cancel(output, flood):
    reader = follower(output, lossless=True)
    output.begin(0.01)
    flood().result(WAIT)
    assert reader.skipped_to

    cancelled = ProcessOutput(Pace())
    reader = follower(cancelled, lossless=True)
    with ThreadPoolExecutor() as threads:
        writing = threads.submit(cancelled.write, "stdout", FLOOD)
        until(lambda: reader.unsent, "the write")
        assert not writing.done()
        cancelled.release()
        writing.result(WAIT)


def test_only_output_that_nobody_reads_is_paced(output, flood, monkeypatch):
    monkeypatch.setattr(process_output, "UNFOLLOWED_RATE", 1)
    reader = follower(output)
    output.write("stdout", b"read")
    output.leave(reader)
    writing = flood()
    until(lambda: output.follow(Follower(bool, False), None)[0] > 4, "the first write")
    assert (output.follow(Follower(bool, False), None), writing.done()) == ((50_004, 0), False)
