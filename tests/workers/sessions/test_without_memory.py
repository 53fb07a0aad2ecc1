"""Sessions whose memory image cannot be written, or must not be opened."""

import os

import pytest

from goldcage import GoldcageError, SessionEnded
from goldcage_core.config.settings import Settings
from tests.support.environment import CHOSEN_RUNSC
from tests.support.waiting import WAIT
from tests.workers.egress.support import Server
from tests.workers.sessions.stored import drained, with_a_store
from tests.workers.sessions.support import RISKS, python, ran, shell
from tests.workers.sessions.test_policy import ONLINE, edit

pytestmark = pytest.mark.skipif("medium" not in RISKS, reason="they stand in for gVisor's faults")

REFUSING = """#!/bin/sh
for word; do
  case $word in checkpoint | restore) [ -e "$0.no-$word" ] && echo refused >&2 && exit 1 ;; esac
done
exec {} "$@"
"""
TOOLS = '[profiles.tools]\ntools = ["cat", {}]\n'


def test_a_runtime_that_refuses_costs_a_session_its_memory_and_never_its_files(tmp_path):
    runsc = tmp_path / "runsc"
    real = os.environ.get(CHOSEN_RUNSC) or Settings.load().home / "bin" / "runsc"
    runsc.write_text(REFUSING.format(real))
    runsc.chmod(0o755)
    with with_a_store("medium", tmp_path) as rig:
        first = rig.worker({CHOSEN_RUNSC: runsc})
        session = rig.session()
        ran(session, python("x = 1; open('note', 'w').write('one')"))
        for name in "lost", "stopped":
            ran(session, python("", interpreter_name=name))
        session.pause()
        (tmp_path / "runsc.no-restore").touch()
        session.stop_interpreter("stopped")
        cells = (python("", interpreter_name=name) for name in ("new", "stopped", "lost", "lost"))
        assert [ran(session, each).variables_lost for each in cells] == [False, False, True, False]
        result = ran(session, python("x = 2 if 'x' not in dir() else 0; open('note').read()"))
        assert (result.value, result.variables_lost) == ("'one'", True)
        assert "could not open its memory image" in session.info().memory_lost

        durable = rig.session(durable=True)
        ran(durable, python("x = 3"))
        (tmp_path / "runsc.no-checkpoint").touch()
        with pytest.raises(GoldcageError, match="cannot pause"):
            session.pause()
        assert ran(session, python("open('note', 'a').write(' two'); x")).value == "2"
        drained(first)
        (tmp_path / "runsc.no-restore").unlink()
        rig.worker({CHOSEN_RUNSC: runsc})
        assert session.read("note") == b"one two"
        assert "its memory could not be saved" in session.info().memory_lost
        assert durable.read("/etc/passwd")
        assert (durable.info().memory_lost, durable.info().recoveries) == (None, 1)


def test_a_resume_has_only_what_the_policy_then_grants(tmp_path):
    with with_a_store("medium", tmp_path, TOOLS.format('"sort"')) as rig:
        worker = rig.worker()
        narrowed, rooted = rig.session(profile="tools"), rig.session()
        narrowed.write("note", "text")
        ran(rooted, shell("true", user="root"))
        narrowed.pause()
        rooted.pause()
        rooted.list()  # Its next saved state is made by a worker that never saw root.
        rooted.pause()

        rig.session()  # A worker that holds one looks at its policy unasked.
        edit(rig, worker, TOOLS.format('"tac"'), top="root = false\n")
        assert narrowed.read("note") == b"text"
        assert "tools have changed" in narrowed.info().memory_lost
        assert [each.name for each in narrowed.list("/usr/bin") if each.name == "sort"] == []
        assert "another user" in rooted.run(shell("true"), WAIT).error
        with pytest.raises(SessionEnded, match="another user"):
            rooted.list()


@pytest.mark.slow
def test_a_resume_keeps_its_memory_and_loses_the_hosts_that_the_policy_took_back(tmp_path):
    with Server() as server:
        listed, fetch = f'"127.0.0.1:{server.port}"', shell(f"curl -fsS 127.0.0.1:{server.port}")
        with with_a_store("medium", tmp_path, ONLINE.format(listed)) as rig:
            worker = rig.worker()
            session = rig.session(profile="online")
            ran(session, python("x = 1"))
            ran(session, fetch)
            rig.session()  # A worker that holds one looks at its policy unasked.
            for hosts in ('"more.example"', ""):
                session.pause()
                edit(rig, worker, ONLINE.format(hosts) + "max_lifetime = 900\n")
                assert session.run(fetch, WAIT).status == "failed"
                assert ran(session, python("x")).value == "1"
            assert (len(server.seen), session.info().lifetime) == (1, 900)
