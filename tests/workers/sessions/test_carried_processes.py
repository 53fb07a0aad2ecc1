"""What a process's clients see when its session pauses, moves or goes back."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import Action
from tests.support.waiting import WAIT, until
from tests.workers.sessions.stored import drained, with_a_store
from tests.workers.sessions.support import Cgroup, ran, shell

pytestmark = pytest.mark.needs_setup


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with with_a_store("medium", tmp_path_factory.mktemp("carried")) as made:
        made.worker()
        yield made


class Reader:
    def __init__(self, process, **how):
        self.chunks, threads = [], ThreadPoolExecutor(1)
        self._done = threads.submit(lambda: [*map(self.chunks.append, process.logs(True, **how))])
        threads.shutdown(wait=False)

    def heard(self, attempt=1):
        return b"".join(chunk.data for chunk in self.chunks if chunk.attempt == attempt)

    def hears(self, data, attempt=1):
        until(lambda: data in self.heard(attempt) or self._done.done(), repr(data))
        assert data in self.heard(attempt), self._done.result()

    def all(self):
        self._done.result(WAIT)
        return self.heard()


def test_a_pipe_through_a_process_is_exact_across_pauses_and_a_move(rig):
    data = b"".join(b"%d\n" % number for number in range(1_500_000))
    with rig.session() as session, ThreadPoolExecutor(1) as threads:
        cat = session.start(Action.command(["cat"]))
        reader = Reader(cat, lossless=True)
        writing = threads.submit(cat.write, data[:-7])
        reader.hears(b"\n1000\n")
        session.pause()
        reader.hears(b"\n300000\n")
        session.pause()
        reader.hears(b"\n600000\n")
        leaving = rig.workers[-1]
        rig.worker()
        drained(leaving)
        writing.result(WAIT)
        cat.write(data[-7:])
        cat.close_stdin()
        assert reader.all() == data
        result = cat.result(wait=WAIT)
    cut = result.cuts["stdout"]
    assert result.stdout == data[: cut.offset] + data[cut.offset + cut.size :]
    assert len(result.attempts) == 1


def test_followers_leave_a_session_paused_and_a_keystroke_wakes_it(rig):
    with rig.session() as session, session.watch() as watcher:
        terminal = session.start(Action.command(["bash", "--norc"]), tty=True)
        reader = Reader(terminal)
        terminal.write("kept=4; echo $((kept + 1))five\n")
        reader.hears(b"5five")
        session.pause()
        rig.gone(session)
        assert session.info().paused
        terminal.write("touch made; echo $((kept + 2))six\n")
        reader.hears(b"6six")
        assert watcher.read(wait=WAIT)[0].path == "made"
        assert b"".join(chunk.data for chunk in terminal.logs()).count(b"5five") == 1
    assert not any(chunk.dropped for chunk in reader.chunks)


def test_a_follower_starts_again_when_a_durable_session_goes_back(rig):
    with rig.session(durable=True) as session:
        cat = session.start(Action.command(["cat"]))
        ran(session, shell("true"))
        reader = Reader(cat)
        cat.write("longer than what comes after\n")
        reader.hears(b"after\n")
        for pid in Cgroup(rig.sandbox(session)).pids():
            os.kill(pid, signal.SIGKILL)
        until(lambda: session.info().recoveries, "the session to go back")
        cat.write("again\n")
        reader.hears(b"again\n", attempt=2)
        cat.close_stdin()
        assert cat.result(wait=WAIT).stdout == b"again\n"
