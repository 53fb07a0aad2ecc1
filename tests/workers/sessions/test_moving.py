"""A worker that drains hands its sessions on."""

import signal

import pytest

from goldcage import SessionEnded
from tests.support.waiting import WAIT, until
from tests.workers.sessions.stored import WAIT_FOR_GO, drained, events, with_a_store
from tests.workers.sessions.support import FOREVER, RISKS, python, ran, shell, started

TOO_DEEP = "import os\nfor _ in range(4100): os.mkdir('d'); os.chdir('d')"


def test_a_drain_moves_every_session_with_its_step_and_its_processes(tmp_path):
    too_little = "[tenants.default]\nmax_stored_mb = 16\n"  # For their states, that is.
    with with_a_store(RISKS[-1], tmp_path, too_little) as rig:
        first = rig.worker(grace=FOREVER)
        busy, idle, cancelled = rig.session(), rig.session(), rig.session()
        ran(idle, python("import os; x, large = 'idle', os.urandom(16 << 20)"))
        sleeper = busy.start(shell("echo before; read line; echo $line", timeout=FOREVER), tty=True)
        step = started(busy, f"x = 1\n{WAIT_FOR_GO}print('ended')\nx += 1\nx")
        later = busy.submit(python("x"))
        doomed = started(cancelled, "import time; y = 5; time.sleep(9999)")

        drained(first)
        assert all(each.info().paused for each in (busy, idle, cancelled))
        doomed.cancel()
        second = rig.worker()
        until(lambda: idle.info().worker == second.id, "a resume that nobody asked for")

        assert busy.start(shell("touch go")).result(WAIT).status == "succeeded"
        result = step.result(WAIT)
        assert (result.stdout, result.value, len(result.attempts)) == (b"began\nended\n", "2", 1)
        assert later.result(WAIT).value == "2"
        sleeper.write(b"after\n")
        assert sleeper.result(WAIT).stdout == b"before\r\nafter\r\nafter\r\n"
        assert ran(idle, python("x")).value == "'idle'"
        assert doomed.result(WAIT).status == "cancelled"
        assert ran(cancelled, python("y")).value == "5"
        assert (busy.info().moves, busy.info().recoveries) == (1, 0)
        (left,) = events(rig, busy, event="session_left")
        assert left["session_state"] == "moved"


@pytest.mark.skipif("low" not in RISKS, reason="only bubblewrap has no memory images")
def test_with_no_memory_image_a_session_moves_with_its_files_and_says_so(tmp_path):
    with with_a_store("low", tmp_path) as rig:
        first = rig.worker(grace=0)
        session = rig.session()
        process = session.start(shell("sleep 9999", timeout=FOREVER))
        step = started(
            session, "x = 1; open('note', 'w').write('text'); import time; time.sleep(9999)"
        )
        until(lambda: session.start(shell("test -s note")).result(WAIT).exit_code == 0, "the file")
        drained(first)

        rig.worker()
        result = ran(session, python("open('note').read(), 'x' in dir()"))
        assert (result.value, result.variables_lost) == ("('text', False)", True)
        assert "only files" in result.error
        assert "only files" in session.info().memory_lost
        for job in (step, process):
            assert job.result(WAIT).status == "lost"
            assert "only files" in job.result().error


def test_a_session_that_cannot_be_saved_is_served_until_the_grace_ends(tmp_path):
    with with_a_store(RISKS[-1], tmp_path) as rig:
        worker = rig.worker(grace=FOREVER)
        session = rig.session()
        ran(session, python("import os; x = os.urandom(4 << 20)"))
        ran(session, shell(f'python3 -c "{TOO_DEEP}"'))
        worker.signal(signal.SIGTERM)
        assert "deep" in worker.wait_for("a session could not be saved")["cause"]
        assert ran(session, python("len(x) >> 20")).value == "4"
        drained(worker)
        with pytest.raises(SessionEnded, match="its worker was shut down"):
            session.run(python("1"))


@pytest.mark.skipif("low" not in RISKS, reason="only bubblewrap has no memory images")
def test_a_step_that_ends_while_the_files_are_saved_is_in_them(tmp_path):
    # It ends once the agent reads the large file, by when the folder has been listed.
    until_read = """
import ctypes, os
open('large', 'wb').write(os.urandom(32 << 20))
libc = ctypes.CDLL(None)
libc.inotify_add_watch(events := libc.inotify_init(), b'large', 1)
print('watching', flush=True)
os.read(events, 4096)
open('last', 'w').write('kept')
"""
    with with_a_store("low", tmp_path) as rig:
        first = rig.worker(grace=0)
        session = rig.session()
        step = session.submit(python(until_read, timeout=FOREVER))
        next(logs := step.logs(follow=True))
        logs.close()
        drained(first)
        rig.worker()
        if step.result(WAIT).status != "lost":  # Which it is if the freeze came first.
            assert session.read("last") == b"kept"
        assert session.stat("large").size == 32 << 20
