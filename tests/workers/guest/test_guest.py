"""The parts of the agent that need no sandbox."""

import glob
import os
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from goldcage_workers.agent_link import bundle
from goldcage_workers.agent_link.greeting import greet
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.guest import patterns, protocol
from goldcage_workers.guest.agent import Agent
from goldcage_workers.guest.files import Collector

TREE = ["a", "b.txt", ".h", "d/a", "d/.h", "d/e/b.txt", "d/e/d/a", ".s/a"]
PARTS = st.sampled_from(["a", "d", "e", "*", "**", "*.txt", "?", ".*", "[a-d]", ".s"])


class Sent(list):
    def send(self, kind, payload):
        self.append((kind, payload))


@given(st.lists(PARTS, min_size=1, max_size=4).map("/".join))
def test_agent_and_host_agree_with_pythons_glob(pattern):
    with tempfile.TemporaryDirectory() as work:
        for name in TREE:
            Path(work, name).parent.mkdir(parents=True, exist_ok=True)
            Path(work, name).touch()
        wanted = set(glob.glob(pattern, root_dir=work, recursive=True)) & set(TREE)
        wanted |= {name for name in TREE if name.startswith(f"{pattern}/")}
        Collector(sent := Sent(), work, 0).collect(pattern)
    assert {name[8:].decode() for kind, name in sent if kind == protocol.FILE} == wanted
    assert {name for name in TREE if patterns.matches(pattern, name)} == wanted


def test_too_many_files_are_refused_by_their_pattern(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_FILES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    Collector(sent := Sent(), str(tmp_path), 0).collect("*")
    assert [kind for kind, _ in sent] == [protocol.FILE, protocol.FILE, protocol.NO_FILE]
    assert sent[-1][1] == bytes([protocol.TOO_MANY]) + b"*"


@given(st.lists(st.sampled_from([b"/", b".", b"..", b"a", b"\0", b"\xc2\x9b", b"\xff"])))
def test_a_safe_name_stays_inside_its_folder(pieces):
    if (name := protocol.safe_name(b"".join(pieces))) is not None:
        assert os.path.normpath(os.path.join("/work", name)) == f"/work/{name}"
        assert name.isprintable()


def test_the_greeting_can_be_repeated_on_a_new_connection(shape, monkeypatch):
    monkeypatch.setattr(Agent, "_show_hardware", lambda _: None)  # That takes a sandbox.
    agent = Agent("unused", "unused")
    for _ in range(2):
        ours, theirs = socket.socketpair()
        with theirs, ThreadPoolExecutor() as threads:
            served = threads.submit(agent.serve, theirs.fileno())
            with ours:
                greet(ours, shape, 60)
            assert served.result() is False


def test_an_agent_of_another_version_is_refused(shape):
    ours, theirs = socket.socketpair()

    def answer():
        hello = bytearray(protocol.Link(theirs.fileno()).next_frame()[2][:25])
        hello[len(protocol.MAGIC)] += 1
        theirs.sendall(protocol.frame(protocol.HELLO, bytes(hello)))

    with ours, theirs, ThreadPoolExecutor() as threads:
        threads.submit(answer)
        with pytest.raises(SandboxStartError, match="version"):
            greet(ours, shape, 60)


def test_the_bundle_stands_alone_and_imports_nothing_slow(tmp_path):
    bundle.write(tmp_path)
    script = "import sys, goldcage_guest.agent, goldcage_guest.boot; print(*sys.modules)"
    command = [sys.executable, "-ESs", "-c", script]
    loaded = set(subprocess.check_output(command, cwd=tmp_path, text=True).split())
    assert "goldcage_guest.init" in loaded
    assert not loaded & {"re", "enum", "json", "typing", "ctypes", "random", "collections"}
