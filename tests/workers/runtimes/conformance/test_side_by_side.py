"""Processes beside a session's steps, their terminals, and connections to its ports."""

import errno
import hashlib
import math
import random
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from goldcage import InvalidAction
from goldcage_core.policy.variables import PROXY_PORT
from goldcage_workers.agent_link import tunnel_ends
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder

ECHO_SERVER = """
    import socket, sys, threading
    def echo(connection):
        with connection:
            connection.sendall(b"hello")
            while data := connection.recv(1 << 16):
                connection.sendall(data)
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
    print("listening")
    while True:
        threading.Thread(target=echo, args=[listener.accept()[0]]).start()
"""


@shows(Feature.SESSIONS)
def test_a_process_takes_live_input_while_steps_and_calls_go_on(session):
    cat = session.start("shell", "echo $$ $WHOLE; cat; echo bye >&2; exit 3", timeout=math.inf)
    cat.write(b"one\n")
    cat.hears("one")
    assert session.shell(f"kill -0 {cat.process.pid}; echo step") == "step\n"
    session.write("beside", b"call")
    cat.process.close_stdin()
    result = cat.result()
    assert (result.exit_code, result.stderr) == (3, "bye\n")
    assert result.stdout == f"{cat.process.pid} session\none\n"
    with pytest.raises(BrokenPipeError):
        cat.write(b"late")


@shows(Feature.SESSIONS)
def test_a_process_starts_and_returns_files_while_a_step_waits_for_it(session):
    waits, sink = "mkfifo gate; echo on; cat gate; rm gate", Recorder()
    with ThreadPoolExecutor() as threads:
        step = threads.submit(session.run, "shell", waits, sink)
        until(lambda: sink.streams["stdout"])
        script = "import sys; open('made', 'w').write(open('given').read() + sys.stdin.read())"
        options = {"files": {"given": b"a"}, "stdin": b"b", "outputs": ["made"]}
        assert session.start("python", script, **options).result().files == {"made": b"ab"}
        session.start("shell", "echo through >gate").result()
        assert step.result().stdout == "on\nthrough\n"
    assert session.shell("ls /run/action /run").count("process-") == 0


@shows(Feature.SESSIONS)
def test_stopping_one_command_spares_the_others(session):
    cancel, sink = threading.Event(), Recorder()
    with ThreadPoolExecutor() as threads:
        step = threads.submit(session.run, "shell", "echo on; sleep 7001", sink, cancel)
        until(lambda: sink.streams["stdout"])
        script = "(sleep $1 &); setsid sleep $2 & echo on; wait"
        first = session.start("shell", script, args=["7002", "7003"]).hears("on")
        second = session.start("shell", script, args=["7004", "7005"]).hears("on")
        cancel.set()
        assert step.result().status == "cancelled"
    ours = {f"700{number}" for number in range(1, 6)}
    until(lambda: session.sleepers() & ours == ours - {"7001"})
    first.process.cancel()
    assert first.result().status == "cancelled"
    assert session.sleepers() & ours == {"7004", "7005"}
    second.process.cancel()
    second.result()
    assert not session.sleepers() & ours


@shows(Feature.SESSIONS)
def test_a_process_has_its_own_timeout_and_takes_signals(session):
    assert session.start("command", args=["sleep", "7010"], timeout=0.2).result().limit == "wall"
    server = session.start("shell", "sh -c 'echo on; exec sleep 7011'; echo after").hears("on")
    server.process.signal(signal.SIGTERM)
    assert server.result().exit_code == 143
    until(lambda: "7011" not in session.sleepers())


@shows(Feature.SESSIONS)
def test_a_refused_process_leaves_the_session_as_it_was(session):
    with pytest.raises(InvalidAction, match="could not be written"):
        session.start("shell", "true", files={"a": b"", "a/b": b""}).result()
    with pytest.raises(InvalidAction, match="cwd"):
        session.start("shell", "true", cwd="/etc/passwd/x").result()
    assert session.shell("rm a; echo on") == "on\n"


@shows(Feature.SESSIONS)
def test_all_of_a_long_stream_passes_though_the_result_is_capped(session):
    content = random.Random(1).randbytes(3 << 19).hex().encode()
    cat = session.start("command", args=["cat"], max_output=100)
    cat.write(content)
    cat.process.close_stdin()
    assert (len(cat.result().stdout), cat.heard) == (100, content)


@shows(Feature.SESSIONS)
def test_a_stalled_process_holds_up_no_other(session):
    cat = session.start("command", args=["cat"])
    cat.reading.clear()
    taken = 0
    while count := cat.process.write(bytes(1 << 16), 0.3 * SLOWNESS):
        taken += count
        assert taken < 4 << 20
    assert session.shell("echo on") == "on\n"
    cat.reading.set()
    cat.process.close_stdin()
    assert (cat.result().exit_code, len(cat.heard)) == (0, taken)


@shows(Feature.SESSIONS)
def test_input_is_refused_once_the_process_has_closed_it(session):
    deaf = session.start("shell", "exec <&-; echo on; sleep 7020").hears("on")
    with pytest.raises(BrokenPipeError):
        deaf.write(bytes(1 << 20))
    deaf.process.cancel()
    assert deaf.result().status == "cancelled"


@shows(Feature.SESSIONS)
def test_a_terminal_has_a_size_and_job_control(session):
    bash = session.start("command", args=["bash", "--norc"], terminal=(90, 30))
    bash.write(b"stty size; test -O $(tty) && echo own$((1 + 1))\n")
    bash.hears("30 90").hears("own2")
    bash.write(b"sh -c 'trap \"stty size\" WINCH; echo $((6 * 7)); while :; do sleep .1; done'\n")
    bash.hears("42\r").process.resize(300, 50)
    bash.hears("50 300").write(b"\x03")
    until(lambda: bash.heard.rstrip(b"\a").endswith(b"$ "))
    bash.write(b"echo code$?; (exit 5)\n")
    bash.hears("code130")
    until(lambda: bash.heard.rstrip(b"\a").endswith(b"$ "))
    bash.process.close_stdin()
    assert bash.result().exit_code == 5


@shows(Feature.SESSIONS)
def test_a_line_holds_neither_an_interrupt_nor_half_an_erased_character(session):
    script = """
        import signal
        signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
        print("on")
        print(ascii(input()))
    """
    reader = session.start("python", script, terminal=(80, 24)).hears("on")
    reader.write(b"\x03")
    reader.hears("interrupted").write("a\N{EURO SIGN}\x7fb\n".encode())
    assert reader.result().stdout.split()[-1] == "'ab'"


@shows(Feature.SESSIONS)
def test_a_terminals_last_output_is_not_lost(session):
    result = session.start("command", args=["seq", "30000"], terminal=(80, 24)).result()
    assert result.stdout.split() == [str(number) for number in range(1, 30001)]


@shows(Feature.SESSIONS)
def test_a_process_that_takes_too_much_memory_is_the_one_blamed(sandboxes):
    with Stepping(sandboxes, SMALL) as session:
        cat = session.start("command", args=["cat"])
        hog = "held = []\nwhile True: held.append(b'x' * (1 << 20))"
        assert session.start("python", hog).result().status == "out_of_memory"
        cat.process.close_stdin()
        assert (cat.result().status, session.shell("echo on")) == ("succeeded", "on\n")


@shows(Feature.SESSIONS)
def test_a_sessions_end_ends_its_processes_and_connections(sandboxes):
    with Stepping(sandboxes) as session:
        server = session.start("python", ECHO_SERVER, args=["8200"]).hears("listening")
        connection = session.stepper.connect(8200)
    with connection:
        connection.settimeout(WAIT)
        assert connection.makefile("rb").read() in (b"", b"hello")
    assert server.result().status == "lost"
    with pytest.raises(ConnectionResetError, match="has ended"):
        session.stepper.connect(8200)


@shows(Feature.SESSIONS)
def test_a_port_carries_bytes_both_ways_past_a_stalled_connection(session, monkeypatch):
    monkeypatch.setattr(tunnel_ends, "MAX_PORT_CONNECTIONS", 2)
    server = session.start("python", ECHO_SERVER, args=["8201"]).hears("listening")
    content = random.Random(2).randbytes(3 << 20)
    with ExitStack() as stack:
        stack.callback(server.process.cancel)
        stalled, lively = (stack.enter_context(session.stepper.connect(8201)) for _ in range(2))
        with pytest.raises(OSError, match="may have 2 connections") as refusal:
            session.stepper.connect(8201)
        assert refusal.value.errno == errno.EMFILE
        stalled.settimeout(0.3 * SLOWNESS)
        with pytest.raises(TimeoutError):
            stalled.sendall(bytes(256 << 20))

        def send():
            lively.sendall(content)
            lively.shutdown(socket.SHUT_WR)

        lively.settimeout(WAIT)
        stack.enter_context(ThreadPoolExecutor()).submit(send)
        echoed = lively.makefile("rb").read()
    assert hashlib.sha256(echoed).digest() == hashlib.sha256(b"hello" + content).digest()
    server.result()


@shows(Feature.SESSIONS)
def test_a_closed_port_and_the_proxys_are_refused(session):
    with pytest.raises(ConnectionRefusedError):
        session.stepper.connect(8202)
    with pytest.raises(PermissionError, match="egress proxy"):
        session.stepper.connect(PROXY_PORT)
