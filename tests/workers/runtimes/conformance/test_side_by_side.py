"""Processes beside a session's steps."""

import math
import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from goldcage import InvalidAction
from goldcage_workers.guest.protocol import OUTPUT_WINDOW
from tests.support.waiting import SLOWNESS, until
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder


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
        script = "import sys; open('joined', 'w').write(open('given').read() + sys.stdin.read())"
        options = {"files": {"given": b"a"}, "stdin": b"b", "outputs": ["joined"]}
        assert session.start("python", script, **options).result().files == {"joined": b"ab"}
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
def test_a_process_that_takes_too_much_memory_is_the_one_blamed(sandboxes):
    with Stepping(sandboxes, SMALL) as session:
        cat = session.start("command", args=["cat"])
        hog = "held = []\nwhile True: held.append(b'x' * (1 << 20))"
        assert session.start("python", hog).result().status == "out_of_memory"
        cat.process.close_stdin()
        assert (cat.result().status, session.shell("echo on")) == ("succeeded", "on\n")


@shows(Feature.SESSIONS)
def test_steps_do_not_set_back_a_processes_processor_time(session):
    spinner = session.start("shell", "echo on; while :; do :; done", cpu_timeout=0.5).hears("on")
    while session.run("shell", f"kill -0 {spinner.process.pid}").exit_code == 0:
        pass
    assert spinner.result().limit == "cpu"


@shows(Feature.SESSIONS)
def test_a_cancel_that_crosses_the_exit_costs_nothing(session):
    sink = Recorder()
    sink.ended = lambda: maker.process.cancel()
    maker = session.start("shell", "cat >late", sink=sink, outputs=["late"])
    maker.write(b"kept")
    maker.process.close_stdin()
    assert (maker.result().files, session.stepper.ended) == ({"late": b"kept"}, None)


@shows(Feature.SESSIONS)
def test_a_flood_of_signals_holds_up_neither_a_step_nor_the_last_signal(session):
    cat = session.start("shell", "echo on; cat", terminal=(80, 24)).hears("on")
    for count in range(20_000):
        cat.process.resize(80, 1 + count % 50)
        cat.process.signal(signal.SIGCONT)
    assert session.shell("echo on") == "on\n"
    cat.process.signal(signal.SIGTERM)
    assert cat.result().exit_code == 143


@shows(Feature.SESSIONS)
def test_what_an_ended_process_left_writing_does_not_pile_up_for_its_reader(session):
    flood = session.start("shell", "read; yes & yes >&2 & read")
    flood.reading.clear()
    flood.write(b"\n")
    flood.hears("y").process.close_stdin()
    until(lambda: session.run("shell", f"kill -0 {flood.process.pid}").exit_code)
    session.shell(f"kill -- -{flood.process.pid}")
    flood.reading.set()
    flood.result()
    assert len(flood.heard) <= 5 * OUTPUT_WINDOW
