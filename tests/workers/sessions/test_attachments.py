"""The bounds on what attached clients can make a worker hold, for a process that never reads."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from goldcage_core.contract import attach
from goldcage_core.contract.attach import INPUT_WINDOW, MAX_DATA, BadMessage, Hello, Input, encode
from goldcage_core.errors import Overloaded
from goldcage_workers.sessions import process_output
from goldcage_workers.sessions import processes as module
from goldcage_workers.sessions.live_process import LiveProcess
from goldcage_workers.sessions.process_input import MAX_WAITING
from goldcage_workers.sessions.processes import Processes
from tests.support.waiting import WAIT, until

PIECE = bytes(MAX_DATA)


def hello():
    return Hello(os.urandom(attach.WRITER_BYTES))


@pytest.fixture
def processes():
    return Processes()


@pytest.fixture
def live(processes):
    processes.add("job", made := LiveProcess(None, processes.budget))
    while made.process.write(PIECE, 0):
        pass
    yield made
    made.process.ended()
    made.end()


def test_a_writer_cannot_send_past_its_window(live):
    writer = hello()
    for offset in range(0, INPUT_WINDOW, MAX_DATA):
        live.input.write(writer, Input(offset, PIECE))
    with pytest.raises(BadMessage, match="send no more ahead"):
        live.input.write(writer, Input(INPUT_WINDOW, b"x"))


def test_a_client_that_leaves_while_it_waits_for_room_is_let_go(processes, live):
    for _ in range(MAX_WAITING // MAX_DATA):
        live.input.write(hello(), Input(0, PIECE))
    assert not live.input.wait_for_room(0)
    with processes.attach("job") as stream:
        stream.settimeout(WAIT)
        stream.sendall(encode(hello()) + encode(Input(0, b"x")))
        assert stream.recv(100)
    until(lambda: not processes.attached, "the worker to notice")


def test_streams_are_counted_and_refused_past_the_limit(processes, live, monkeypatch):
    monkeypatch.setattr(module, "MAX_ATTACHED", 2)
    with ExitStack() as streams:
        for _ in range(2):
            streams.enter_context(processes.attach("job"))
        with pytest.raises(Overloaded, match="detach one"):
            processes.attach("job")
    until(lambda: not processes.attached, "the streams to end")


def test_a_stream_must_open_with_hello(processes, live):
    with processes.attach("job") as stream:
        stream.settimeout(WAIT)
        stream.sendall(encode(Input(0, b"x")))
        (refused,) = attach.Decoder().feed(stream.makefile("rb").read())
    assert "must open with Hello" in refused.reason


def test_closing_waits_for_each_attempts_result(processes):
    with ThreadPoolExecutor() as threads:
        with processes.attempt():
            closing = threads.submit(processes.close)
            until(lambda: processes._closed, "the closing to begin")
            with processes.attempt():
                assert not closing.done()
        closing.result(WAIT)


def test_a_stream_that_opened_just_before_the_result_gets_all_of_the_output(
    processes, live, monkeypatch
):
    monkeypatch.setattr(process_output, "GRACE", WAIT)
    live.output.begin(WAIT, max_output=8 << 20)
    live.output.write("stdout", written := os.urandom(4 << 20))
    live.end()
    with processes.attach("job") as stream:
        processes.remove("job")
        stream.settimeout(WAIT)
        stream.sendall(encode(Hello(hello().writer, (0, 0))))
        _, *output, _ = attach.Decoder().feed(stream.makefile("rb").read())
    assert b"".join(each.data for each in output) == written
    until(lambda: not processes.budget._extra, "its output to be let go")
