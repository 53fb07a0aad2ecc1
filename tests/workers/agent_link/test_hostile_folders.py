"""Folders and modes, from a stand-in agent that says anything at all."""

from itertools import chain, repeat

import pytest

from goldcage_core.contract.operations import Download, Upload
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.idler import Idler
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.agent_link.task import Task
from goldcage_workers.guest import protocol as p
from goldcage_workers.guest.protocol import frame
from tests.workers.agent_link.scripted import DONE, READY, Scripted, ScriptedSession
from tests.workers.support import Recorder

DATA, END = frame(p.DATA, bytes(600)), frame(p.DATA)
WITHDRAWN = frame(p.NO_FILE, bytes([p.TOO_LARGE]) + b"a/")


def offer(name):
    return frame(p.FILE, bytes(8) + name)


def collected(*pieces):
    task = Task(kind="shell", outputs=["a.tar", "a/", "b/"], max_file_bytes=1000)
    with Scripted([READY, frame(p.EXIT, bytes(2)), *pieces, DONE], True) as box:
        return exchange.run(box, task, sink := Recorder()), sink.files


@pytest.mark.parametrize(
    "pieces",
    [
        [offer(b"c/"), END],
        [offer(b"a/"), END, offer(b"a/"), END],
        [offer(b"a/"), DATA, DATA, END],
        [offer(b"a/"), DATA, WITHDRAWN, offer(b"b/"), DATA, END],
        [offer(b"a/file")],
        [offer(b"a.tar\x004755")],
    ],
    ids=["unasked", "twice", "too large", "too large together", "a file of it", "setuid"],
)
def test_what_was_not_asked_for_costs_the_sandbox(pieces):
    outcome, files = collected(*pieces)
    assert (outcome.files_lost, any(files.values()), outcome.file_modes) == (True, False, {})


def test_an_archive_never_takes_the_place_of_an_output():
    outcome, files = collected(offer(b"a.tar\x00700"), offer(b"a/"), DATA, END, offer(b"b/"), END)
    assert (files, outcome.file_modes) == ({"a.tar": b"", "b.tar": b""}, {"a.tar": "700"})
    assert "is an output too" in outcome.file_errors["a/"]


@pytest.mark.parametrize(
    ("operation", "piece"),
    [(Download("a"), DATA), (Download("a"), WITHDRAWN), (Upload("a", b""), WITHDRAWN)],
    ids=["content", "left out", "faults"],
)
def test_a_copy_without_end_costs_the_session(operation, piece, monkeypatch):
    monkeypatch.setattr(Idler, "_run", lambda self: None)
    with ScriptedSession(chain([READY], repeat(piece)), True) as box:
        stepper = Stepper(box)
        outcome = stepper.perform(operation, sink := Recorder(), 1 << 20)
        stepper.close()
    assert (outcome.status, sink.files) == ("lost", {})
