"""Steps and processes that run while their sandbox is saved, and go on in a restored one."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from goldcage_workers.agent_link.carrying import Carried
from tests.support.waiting import WAIT, until
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.restoring import Copy, checkpoint
from tests.workers.stepping import Stepping
from tests.workers.support import Recorder

GO = "until [ -e /tmp/go ]; do sleep 0.02; done"


def under_way(session, kind, source, word, **options):
    """Starts a step, and gives its future and its sink once it has printed `word`."""
    sink, threads = Recorder(), ThreadPoolExecutor(1)
    step = threads.submit(session.run, kind, source, sink, **options)
    threads.shutdown(wait=False)
    until(lambda: word.encode() in sink.streams["stdout"], word)
    return step, sink


@shows(Feature.CHECKPOINTS)
def test_a_step_goes_on_with_its_output_cut_as_if_it_had_never_moved(sandboxes, tmp_path):
    cell = """
        import os, time
        print("begun" + "é" * 400, end="", flush=True)
        open("/tmp/waiting", "w").close()
        while not os.path.exists("/tmp/go"):
            time.sleep(0.02)
        open("out", "w").write("made")
        print("end", end="")
        6 * 7
    """
    options = {"key": "step", "max_output": 100, "outputs": ["out"]}
    with Stepping(sandboxes) as first:
        step, before = under_way(first, "python", cell, "begun", **options)
        first.start("shell", "until [ -e /tmp/waiting ]; do sleep 0.02; done").result()
        saved = checkpoint(first, tmp_path, leaving=True)
        with pytest.raises(Carried):
            step.result(WAIT)
        with pytest.raises(Carried):
            first.shell("true")
    with Copy(sandboxes, saved) as second:
        second.start("shell", "touch /tmp/go").result()
        moved = second.run("python", "raise SystemError", **options)
        unmoved = second.run("python", cell, **options)
    assert (moved.status, moved.value, moved.files) == ("succeeded", "42", {"out": b"made"})
    assert before.streams["stdout"].decode() + moved.stdout == unmoved.stdout
    assert moved.cuts == unmoved.cuts != {}


@shows(Feature.CHECKPOINTS)
def test_a_flood_through_a_process_loses_and_repeats_nothing(sandboxes, tmp_path):
    lines = b"".join(b"%d\n" % number for number in range(300_000))
    third = len(lines) // 3
    with Stepping(sandboxes) as first:
        cat = first.start("command", args=["cat"], key="cat")
        writing = threading.Thread(target=cat.write, args=[lines[:third]])
        writing.start()
        checkpoint(first, tmp_path)  # The parent runs on.
        writing.join(WAIT)
        cat.write(lines[third:-third])
        saved = checkpoint(first, tmp_path, leaving=True)
        with pytest.raises(Carried):
            cat.result()
    with Copy(sandboxes, saved) as second:
        adopted = second.start("command", key="cat")
        adopted.write(lines[-third:])
        adopted.process.close_stdin()
        assert adopted.result().status == "succeeded"
    assert adopted.process.pid == cat.process.pid
    assert cat.heard + adopted.heard == lines


@shows(Feature.CHECKPOINTS)
def test_what_nobody_has_adopted_yet_is_carried_again(sandboxes, tmp_path):
    with Stepping(sandboxes) as first:
        script = f"echo before; {GO}; echo after; touch /tmp/done; exit 3"
        first.start("shell", script, key="one").hears("before")
        saved = checkpoint(first, tmp_path, leaving=True)
    with Copy(sandboxes, saved) as second:
        second.shell("touch /tmp/go; while pgrep -f process- >/dev/null; do sleep 0.02; done")
        second.read("/tmp/done")
        saved = checkpoint(second, tmp_path, leaving=True)
    with Copy(sandboxes, saved) as third:
        ended = third.start("shell", key="one").result()
    assert (ended.exit_code, ended.stdout) == (3, "after\n")


@shows(Feature.CHECKPOINTS)
def test_commands_that_are_not_adopted_are_ended_or_run_on_unheard(sandboxes, tmp_path):
    with Stepping(sandboxes) as first:
        first.start("shell", "echo on; exec sleep 701", key="killed").hears("on")
        flood = f"echo on; {GO}; head -c 2000000 /dev/zero; exec sleep 702"
        first.start("shell", flood, key="unheard").hears("on")
        under_way(first, "shell", "echo on; sleep 703", "on", key="step", outputs=["out"])
        saved = checkpoint(first, tmp_path, leaving=True)
    with Copy(sandboxes, saved) as second:
        assert set(second.stepper.carried) == {"killed", "unheard", "step"}
        second.stepper.drop("killed", kill=True)
        second.stepper.drop("unheard", kill=False)
        second.shell("touch /tmp/go")
        until(lambda: second.sleepers() - {"0.02"} == {"702"}, "one to be left")


@shows(Feature.CHECKPOINTS)
def test_a_timeout_goes_on_counting(sandboxes, tmp_path):
    with Stepping(sandboxes) as first:
        first.start("shell", "echo on; sleep 700", key="one", timeout=600).hears("on")
        saved = checkpoint(first, tmp_path, leaving=True)
    (command,) = saved.state["commands"]
    assert 0 < command["seconds_left"] < 600
    command["seconds_left"] = 0.01
    with Copy(sandboxes, saved) as second:
        assert second.start("shell", key="one", timeout=600).result().status == "timed_out"


@shows(Feature.CHECKPOINTS)
def test_a_connection_lasts_in_the_parent_and_is_reset_in_a_copy(sandboxes, tmp_path):
    server = """
        import socket
        listener = socket.create_server(("127.0.0.1", 8123))
        print("listening")
        while True:
            client, _ = listener.accept()
            try:
                while data := client.recv(100):
                    client.sendall(data)
            except ConnectionResetError:
                print("reset")
    """

    def echoes(stream):
        stream.settimeout(WAIT)
        stream.sendall(b"hello")
        return stream.recv(5, socket.MSG_WAITALL) == b"hello"

    with Stepping(sandboxes) as parent:
        parent.start("python", server, key="server").hears("listening")
        with closing(parent.stepper.connect(8123)) as stream:
            assert echoes(stream)
            saved = checkpoint(parent, tmp_path)
            assert echoes(stream)
    with Copy(sandboxes, saved) as copy:
        copy.start("python", key="server").hears("reset")
        with closing(copy.stepper.connect(8123)) as stream:
            assert echoes(stream)


@shows(Feature.CHECKPOINTS)
def test_a_loud_step_that_awaits_adoption_holds_up_no_process_and_no_save(sandboxes, tmp_path):
    options = {"key": "step", "max_output": 16 << 20}
    with Stepping(sandboxes) as first:
        under_way(first, "shell", f"echo on; {GO}; head -c 8000000 /dev/zero", "on", **options)
        saved = checkpoint(first, tmp_path, leaving=True)
    with Copy(sandboxes, saved) as second:
        beside = second.start("shell", "touch /tmp/go; sleep 1")  # Time to fill the stream.
        assert beside.result().status == "succeeded"
        saved = checkpoint(second, tmp_path, leaving=True)
    with Copy(sandboxes, saved) as third:
        moved = third.run("shell", **options)
    assert (moved.status, len(moved.stdout)) == ("succeeded", 8_000_000)
