"""The host's side of a session, against a stand-in agent that says anything at all."""

import os
import sys
from contextlib import contextmanager
from itertools import chain, repeat
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from goldcage_core.contract.operations import List, Read, Write
from goldcage_core.errors import InvalidAction
from goldcage_workers.agent_link import step_execution
from goldcage_workers.agent_link.idler import Idler
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.as_action_user import AsActionUser
from goldcage_workers.guest.files import Collector
from goldcage_workers.guest.protocol import frame
from goldcage_workers.guest.session import process_tree
from tests.support.waiting import until
from tests.workers.agent_link.scripted import DONE, READY, ScriptedSession
from tests.workers.support import Recorder

PNG = b"\x89PNG\r\n\x1a\n"
EXIT = frame(p.EXIT, bytes(3))


@contextmanager
def stepping(pieces, hang_up=True):
    """With no idler at work, which would refuse answers that come before their questions."""
    with (
        pytest.MonkeyPatch.context() as patch,
        ScriptedSession(chain([READY], pieces), hang_up) as box,
    ):
        patch.setattr(Idler, "_run", lambda self: None)
        stepper = Stepper(box)
        try:
            yield stepper
        finally:
            stepper.close()


def entry(name, kind=0):
    return frame(p.ENTRY, bytes([kind]) + bytes(8) + name)


PIECES = st.one_of(
    st.sampled_from([READY, EXIT, DONE, frame(p.DONE, b"\0"), frame(p.FIGURE, PNG)]),
    st.builds(frame, st.integers(0, 33), st.binary(max_size=12)),
    st.builds(frame, st.just(p.OMITTED), st.binary(min_size=32, max_size=32)),
    st.builds(frame, st.sampled_from([p.VALUE, p.FIGURE, p.DATA]), st.binary(max_size=30)),
    st.builds(entry, st.sampled_from([b"a", b"..", b"a/b", b"", b"\xff"]), st.integers(0, 5)),
    st.binary(max_size=8),
)


@settings(max_examples=300)
@given(
    st.sampled_from([None, Read("a"), Write("a", b""), List("a")]),
    st.booleans(),
    st.lists(PIECES, max_size=8),
)
def test_any_stream_ends_cleanly_within_the_limits(operation, ready, pieces):
    sink = Recorder()
    with stepping([READY * ready + b"".join(pieces)]) as stepper:
        try:
            if operation:
                outcome = stepper.perform(operation, sink, 20)
            else:
                outcome = stepper.run(Task(kind="python", max_file_bytes=20), sink)
        except (InvalidAction, SandboxStartError):
            assert sink.events == []
            return
        assert (outcome.status == "lost") <= bool(stepper.ended)
    assert all(figure.startswith(PNG) for figure in outcome.figures)
    assert sum(map(len, sink.files.values())) <= 20


@pytest.mark.parametrize("name", [b"a", b"", b"..", b"a/b", b"a\0", b"a" * 256], ids=range(6))
def test_a_listing_holds_only_names_that_a_folder_could(name):
    with stepping([entry(name), frame(p.DONE, b"\0")]) as stepper:
        outcome = stepper.perform(List("."), Recorder(), 0)
    wanted = ("succeeded", (("a", "file", 0),)) if name == b"a" else ("lost", ())
    assert (outcome.status, outcome.entries) == wanted


def test_figures_past_the_limits_or_not_png_are_dropped():
    small, large = frame(p.FIGURE, PNG), frame(p.DATA, bytes(p.MAX_PAYLOAD))
    cases = [
        ([frame(p.FIGURE, b"<svg>"), large, small], 1, 1),
        ([small] * 100, p.MAX_FIGURES, 100 - p.MAX_FIGURES),
        ([small, small, *[large] * 200], 1, 1),
    ]
    for pieces, kept, dropped in cases:
        with stepping([READY, *pieces, EXIT, DONE]) as stepper:
            outcome = stepper.run(Task(kind="python"), Recorder())
        assert (outcome.figures, outcome.figures_dropped) == ((PNG,) * kept, dropped)


@pytest.mark.parametrize(
    ("operation", "piece"),
    [(List("."), entry(b"a")), (Read("a"), frame(p.DATA, bytes(1000)))],
    ids=["entries", "content"],
)
def test_an_answer_without_end_costs_the_session(operation, piece):
    sink = Recorder()
    with stepping(repeat(piece)) as stepper:
        outcome = stepper.perform(operation, sink, 1 << 20)
        assert (outcome.status, outcome.entries, sink.files) == ("lost", (), {})
        assert stepper.ended


@pytest.mark.parametrize(
    "noise", [b"", frame(p.QUIET, b"\1"), frame(p.VALUE, b"more")], ids=["silent", "aside", "value"]
)
def test_the_deadline_holds_against_an_agent_that_does_not_stop(noise, monkeypatch):
    monkeypatch.setattr(step_execution, "STOP_SECONDS", 0.1)
    with stepping(chain([READY], repeat(noise) if noise else ()), hang_up=False) as stepper:
        outcome = stepper.run(Task(kind="python", timeout=0.1), Recorder())
        assert (outcome.status, outcome.variables_lost) == ("timed_out", True)
        assert (stepper.ended, stepper._sandbox.killed) == ("the sandbox did not stop", True)


def test_an_agent_that_speaks_between_steps_costs_the_session():
    with ScriptedSession([READY, frame(p.STDOUT, b"unasked")], hang_up=False) as sandbox:
        stepper = Stepper(sandbox)
        assert until(lambda: stepper.ended) == "the sandbox broke the protocol"
        stepper.close()


@pytest.mark.parametrize(("size", "kept"), [(1, {}), (9, {"log": b"abc"})])
def test_an_output_that_changes_while_it_is_read_does_not(tmp_path, size, kept):
    (tmp_path / "log").write_bytes(b"abc")
    sent = []

    def send(kind, payload):
        sent.append(frame(kind, payload))
        os.truncate(tmp_path / "log", size)

    Collector(SimpleNamespace(send=send), str(tmp_path), 99).collect("log")
    sink = Recorder()
    with stepping([READY, EXIT, *sent, DONE]) as stepper:
        outcome = stepper.run(Task(kind="shell", outputs=["log"]), sink)
        assert (sink.files, stepper.ended) == (kept, None)
    assert ("shrank" in outcome.file_errors.get("log", "")) != bool(kept)


@pytest.mark.parametrize(("full", "status"), [(True, "out_of_memory"), (False, "lost")])
def test_a_file_call_whose_sandbox_dies_says_whether_memory_ran_out(monkeypatch, full, status):
    monkeypatch.setattr(ScriptedSession, "out_of_memory", lambda _: full)
    with stepping([]) as stepper:
        assert stepper.perform(Read("a"), Recorder(), 10).status == status


@pytest.mark.needs_setup
def test_the_agent_imports_nothing_while_it_has_the_actions_view(tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/planted.py").touch()
    tmp_path.chmod(0o755)
    view = SimpleNamespace(root=str(tmp_path), has_own=lambda _: True)
    if not (child := os.fork()):
        try:
            sys.path.insert(0, "/work")
            with AsActionUser(view, b"sandbox", b"/work"):
                __import__("planted")
        except ImportError:
            os._exit(7 if os.getuid() == 0 and tmp_path.exists() else 1)
        finally:
            os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@given(st.lists(st.tuples(st.integers(0, 50), st.sampled_from(["stay", "setsid", "orphan"]))))
def test_a_steps_processes_are_told_from_an_earlier_steps(births):
    """Process 2 is an earlier step's, and 3 leads this one."""
    everyone = {pid: SimpleNamespace(parent=1, session=pid) for pid in (1, 2, 3)}
    ours = {3}
    for pid, (choice, manner) in enumerate(births, 4):
        parent = 2 + choice % (pid - 2)
        session = everyone[parent].session
        if parent in ours:
            ours.add(pid)
            session = pid if manner != "stay" else session
        elif manner == "setsid":
            session = pid
        elif session != 2:
            manner = "stay"  # An orphan in a new session cannot be told from the step's own.
        everyone[pid] = SimpleNamespace(parent=1 if manner == "orphan" else parent, session=session)
    assert process_tree.started_by(3, everyone, before={1, 2}, earlier={2, 3}) == ours
