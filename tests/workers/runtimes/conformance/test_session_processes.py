"""What outlives a session's step, and what is stopped with it."""

import queue
import socket
import threading
from contextlib import closing

import pytest

from goldcage import InvalidAction
from goldcage_core.policy.variables import PROXY_PORT, TRUST_PATH
from tests.support.waiting import SLOWNESS, WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder

# Defines a wait for `sleep N` to be running, so that a test proves a process was there.
AWAIT = 'await() { until pgrep -fx "sleep $1" >/dev/null; do sleep 0.02; done; }\n'


@shows(Feature.SESSIONS)
def test_files_last_and_a_steps_own_settings_do_not(session):
    session.shell("echo 1 >kept; echo 2 >~/kept; echo 3 >/tmp/kept; cd /tmp; export MADE=here")
    script = 'cat kept ~/kept /tmp/kept -; echo "$PWD $WHOLE $MADE $STEP $1"'
    first = session.shell(script, env={"STEP": "own"}, args=["word"], stdin=b"4\n")
    assert first == "1\n2\n3\n4\n/work session  own word\n"
    assert session.shell(script) == "1\n2\n3\n/work session   \n"


@shows(Feature.SESSIONS)
def test_exit_codes_are_a_shells(session):
    assert session.run("shell", "kill -TERM $$").exit_code == 143
    missing = session.run("command", args=["no-such-program"])
    assert (missing.status, missing.exit_code) == ("failed", 127)


@shows(Feature.SESSIONS)
def test_a_background_server_answers_the_next_step(session):
    server = """
        import os, socket
        listener = socket.create_server(("127.0.0.1", 8123))
        if not os.fork():
            listener.accept()[0].sendall(b"served")
            os._exit(0)
    """
    session.run("python", server)
    assert session.shell("cat </dev/tcp/127.0.0.1/8123") == "served"


@shows(Feature.SESSIONS)
def test_a_process_may_write_on_to_an_old_steps_output(session):
    """It writes far more than a pipe holds, and only once its step is over."""
    writer = "(read <go; head -c 20000000 /dev/zero; echo $? >wrote) &"
    assert session.shell(f"mkfifo go wrote; {writer}") == ""
    assert session.shell("echo >go; cat wrote; rm go wrote") == "0\n"


@shows(Feature.SESSIONS)
def test_a_step_ends_though_its_child_never_stops_writing(session):
    flood = session.run("shell", "yes & echo $! >flood; sleep 0.1", max_output=100)
    assert flood.status == "succeeded"
    assert session.shell("kill $(cat flood) && echo alive") == "alive\n"


@shows(Feature.SESSIONS)
def test_a_cancel_kills_what_the_step_started_and_spares_the_rest(session):
    earlier = """
        mkfifo later
        sleep 9001 & echo $! >>ids
        setsid sleep 9002 & echo $! >>ids
        (read <later; sleep 9003 & echo $! >>ids; (sleep 9004 & echo $! >>ids); wait) &
        await 9001; await 9002
    """
    session.shell(AWAIT + earlier)
    step = """
        trap '' TERM INT
        echo >later
        sleep 9005 & setsid sleep 9006 & (setsid sleep 9007 &)
        for each in 9003 9004 9005 9006 9007; do await $each; done
        echo all; sleep 9008
    """
    stopped = session.until("all", "shell", AWAIT + step)
    assert (stopped.status, stopped.stdout, stopped.exit_code) == ("cancelled", "all\n", None)
    assert session.sleepers() == {"9001", "9002", "9003", "9004"}
    session.shell("kill $(cat ids); rm later ids")


@shows(Feature.SESSIONS)
def test_a_timeout_keeps_the_output_the_files_and_the_session(session):
    script = "echo begun; echo partly >out; sleep 9010"
    late = session.run("shell", script, timeout=SLOWNESS / 2 + 4, outputs=["out"])
    assert (late.status, late.stdout, late.files) == ("timed_out", "begun\n", {"out": b"partly\n"})
    assert (late.error, session.stepper.ended) == (None, None)
    assert "9010" not in session.sleepers()


@shows(Feature.SESSIONS)
def test_a_step_that_is_withdrawn_never_runs(session):
    class Refusing(Recorder):
        def beginning(self):
            raise LookupError

    def unreadable():
        yield bytes(1 << 20)
        raise LookupError

    cancel = threading.Event()
    cancel.set()
    for kind, source in ("shell", "touch ran"), ("python", "open('ran', 'w')"):
        assert session.run(kind, source, cancel=cancel).status == "cancelled"
        for options in {"sink": Refusing()}, {"stdin": unreadable}:
            with pytest.raises(LookupError):
                session.run(kind, source, **options)
    assert session.shell("test ! -e ran; cat; echo $?") == "0\n"


@shows(Feature.SESSIONS)
def test_connections_to_the_proxy_outlive_steps_and_are_served_between_them(sandboxes):
    arrivals = queue.Queue()
    with Stepping(sandboxes, egress=arrivals.put, trust=b"authority") as session:
        echo = f"exec 3<>/dev/tcp/127.0.0.1/{PROXY_PORT}; cat {TRUST_PATH} >&3; cat <&3 >&3 &"
        session.shell(echo)
        with closing(arrivals.get(timeout=WAIT)) as connection:
            connection.settimeout(WAIT)
            assert connection.recv(9, socket.MSG_WAITALL) == b"authority"
            # More than every buffer holds, in both directions, while a file is written too.
            data = bytes(range(256)) * 8192
            threading.Thread(target=connection.sendall, args=[data]).start()
            writing = threading.Thread(target=session.write, args=["large", data])
            writing.start()
            with connection.makefile("rb") as echoed:
                assert echoed.read(len(data)) == data
            writing.join()
        assert session.read("large") == data


@shows(Feature.SESSIONS)
def test_a_full_disk_can_be_cleared(sandboxes):
    with Stepping(sandboxes, SMALL, warm=False) as session:
        assert session.run("shell", "cat /dev/zero >full").exit_code == 1
        with pytest.raises(InvalidAction, match="do not fit"):
            session.run("shell", "true", files={"more": bytes(1 << 20)})
        assert session.value("import os; os.remove('full'); 'cleared'") == "'cleared'"


@shows(Feature.SESSIONS)
def test_a_session_and_its_variables_outlive_a_cpu_timeout(session):
    session.value("x = 1")
    for kind, loop in ("shell", "while :; do :; done"), ("python", "while True: pass"):
        step = session.run(kind, loop, cpu_timeout=SLOWNESS / 2)
        assert (step.status, step.limit, step.error) == ("timed_out", "cpu", None)
    assert session.value("x", cpu_timeout=SLOWNESS / 2) == "1"


@shows(Feature.SESSIONS, Feature.PROCESSES)
@pytest.mark.slow
def test_a_session_outlives_a_fork_bomb(sandboxes):
    with Stepping(sandboxes, {"max_processes": 40}) as session:
        bomb = "f() { f | f & }; exec 2>&1; mkfifo never; f; read <never"
        assert session.until("Resource temporarily", "shell", bomb).status == "cancelled"
        assert session.shell("pgrep -c bash") == "1\n"
