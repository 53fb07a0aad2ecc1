"""The host's side of processes and ports, against a stand-in agent that says anything at all."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link import link, step_execution
from goldcage_workers.agent_link.channel import Channel
from goldcage_workers.agent_link.controls import MAX_UNANSWERED, Controls
from goldcage_workers.agent_link.process import Process
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.guest import protocol as p
from tests.support.waiting import WAIT, until
from tests.workers.agent_link.scripted import READY, ScriptedSession
from tests.workers.support import Recorder


def frame(kind, payload=b"", number=1):
    return p.frame(kind, payload, number)


STARTED, EXIT, DONE = frame(p.READY, bytes(4)), frame(p.EXIT, bytes(3)), frame(p.DONE)


class Answering(ScriptedSession):
    """Opens a session, and says its pieces once the host has asked for something."""

    def __init__(self, pieces, hang_up=True):
        self.asked = threading.Event()
        asked = (b"" for _ in [0] if self.asked.wait(WAIT))
        super().__init__(chain([READY], asked, pieces), hang_up)
        self.stepper = Stepper(self)

    def ask(self, call, *args):
        with ThreadPoolExecutor() as threads:
            answer = threads.submit(call, *args)
            until(lambda: len(self.stepper._link.mailboxes) > 1)
            self.asked.set()
        return answer.result()

    def run(self, output=lambda *_: None, **options):
        task = Task(kind="command", max_output=10, **options)
        return self.ask(self.stepper.run_beside, task, Recorder(), Process(None, output))

    def destroy(self):
        self.stepper.close()
        super().destroy()


PIECES = st.one_of(
    st.sampled_from([STARTED, EXIT, DONE, frame(p.STDOUT, b"out")]),
    st.builds(frame, st.integers(0, 50), st.binary(max_size=9), st.sampled_from([0, 1, p.PORTS])),
)


@settings(max_examples=40)
@given(st.lists(PIECES, max_size=6))
def test_any_stream_ends_a_process_cleanly(pieces):
    with Answering([STARTED, *pieces]) as box:
        try:
            outcome = box.run()
        except (InvalidAction, SandboxStartError):
            assert box.stepper.ended
            return
        assert (outcome.status == "lost") <= bool(box.stepper.ended)


@pytest.mark.parametrize(
    "lie",
    [
        frame(p.CREDIT, (1).to_bytes(4)),
        frame(p.APPLIED),
        frame(p.VALUE, b"only a cell has one"),
        frame(p.STDOUT, b"another's", 2),
        frame(p.OPEN, bytes(4), p.PORTS),
    ],
    ids=["credit", "applied", "value", "id", "open"],
)
def test_a_frame_that_nothing_called_for_costs_the_session(lie):
    with Answering([STARTED, lie, EXIT, DONE], hang_up=False) as box:
        outcome = box.run()
        assert (outcome.status, outcome.error) == ("lost", "the sandbox broke the protocol")


def test_output_past_its_credit_is_left_in_the_stream(monkeypatch):
    monkeypatch.setattr(step_execution, "STOP_SECONDS", 0.1)
    piece, held = frame(p.STDOUT, bytes(p.MAX_PAYLOAD)), []
    with Answering(chain([STARTED], repeat(piece)), hang_up=False) as box:

        def slow_reader(*_):
            if not held:
                until(lambda: box.stepper._link.backed_up)
            held.append(box.stepper._link.queued)

        assert box.run(slow_reader, timeout=0.2).status == "timed_out"
        assert box.stepper.ended == "the sandbox did not stop"
    assert max(held) < 2 * link._MAX_QUEUED


def test_a_flood_that_outruns_its_own_reader_does_not_put_off_the_timeout(monkeypatch):
    monkeypatch.setattr(step_execution, "STOP_SECONDS", 0.1)
    piece = frame(p.STDOUT, bytes(p.MAX_PAYLOAD))
    with Answering(chain([STARTED], repeat(piece)), hang_up=False) as box:
        its_link = box.stepper._link
        outcome = box.run(lambda *_: until(lambda: its_link.backed_up), timeout=0.2)
        assert outcome.status == "timed_out"


def test_frames_for_no_step_cost_the_session_though_a_process_runs():
    stray = frame(p.STDOUT, bytes(p.MAX_PAYLOAD), p.STEPS)
    with Answering(chain([STARTED], repeat(stray)), hang_up=False) as box:
        outcome = box.run()
        assert (outcome.status, outcome.error) == ("lost", "the sandbox broke the protocol")


def test_controls_that_the_agent_has_no_time_for_are_merged():
    ours, theirs = socket.socketpair()
    with ours, theirs, Channel.beside(link.Link(ours)) as channel:
        controls = Controls()
        controls.open(channel)
        for count in range(1000):
            controls.post(p.SIGNAL, b"\2")
            controls.post(p.RESIZE, count.to_bytes(4))
        controls.post(p.SIGNAL, b"\x09")
        first = [frame(p.SIGNAL, b"\2") + frame(p.RESIZE, n.to_bytes(4)) for n in range(999)]
        assert theirs.recv(1 << 16) == b"".join(first[: MAX_UNANSWERED // 2])
        theirs.sendall(frame(p.APPLIED) * MAX_UNANSWERED)
        channel.gather()
        rest = (p.SIGNAL, b"\2"), (p.RESIZE, (999).to_bytes(4)), (p.SIGNAL, b"\x09")
        assert theirs.recv(1 << 16) == b"".join(frame(*each) for each in rest)


def test_ends_of_input_that_nothing_reads_do_not_pile_up():
    process = Process((80, 24), lambda *_: None)
    process.write(bytes(p.INPUT_WINDOW), 0)
    for _ in range(10_000):
        process.close_stdin()
    assert 1 < len(process._early) < 100


def test_a_connection_that_is_answered_with_nonsense_costs_the_session():
    with Answering([frame(p.STDOUT, b"?")], hang_up=False) as box:
        with pytest.raises(ConnectionResetError, match="broke the protocol"):
            box.ask(box.stepper.connect, 80)
        assert box.killed


@pytest.mark.parametrize(
    ("busy", "code", "status"),
    [(True, 0, "succeeded"), (True, 137, "timed_out"), (False, 0, "timed_out")],
)
def test_an_exit_that_another_exchange_held_back_is_no_timeout(monkeypatch, busy, code, status):
    stopped, post = threading.Event(), Channel.post

    def spy(channel, kind, payload=b""):
        post(channel, kind, payload)
        if kind == p.STOP:
            stopped.set()

    monkeypatch.setattr(Channel, "post", spy)
    late = (frame(p.EXIT, bytes([code, 0, 0])) + DONE for _ in [0] if stopped.wait(WAIT))
    with Answering(chain([STARTED, frame(p.STDOUT, b"on")], late), hang_up=False) as box:
        outcome = box.run(lambda *_: busy and box.stepper._link.turn.acquire(), timeout=0.1)
    assert outcome.status == status
