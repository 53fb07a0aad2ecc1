"""Processes in a real session: beside its steps, and reached by streams."""

import hashlib
import signal

import pytest

from goldcage import Action
from goldcage_core.contract import attach
from goldcage_core.contract.attach import CloseStdin, Input, Signal, Taken
from goldcage_core.contract.options import MIB
from goldcage_core.errors import ProcessEnded
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.waiting import WAIT, until
from tests.workers.sessions.attached import Peer, running, sent
from tests.workers.sessions.support import ran, shell, started

SLEEP = Action.command(["sleep", "9999"])


def test_fifty_run_at_once_beside_a_long_step_and_end_before_their_session(shared):
    with shared.session() as session:
        step = started(session)
        jobs = [sent(shared, session, SLEEP) for _ in range(50)]
        until(lambda: len(shared.ledger.sessions.processes(session.id)) == 50, "all to begin")
        step.cancel()
        pids = [str(each.pid) for each in shared.ledger.sessions.processes(session.id)]
        assert len(set(pids)) == 50
        ran(session, shell(f"kill -0 {' '.join(pids)}"))
    for job in jobs:
        result = job.result(WAIT)
        assert (result.status, result.error) == ("cancelled", "its session was closed")
    entries = shared.audit(session)
    events = [each["event"] for each in entries if each.get("op") == "start"]
    assert (events, entries[-1]["event"]) == (["began"] * 50 + ["ended"] * 50, "session_ended")


def test_each_ends_in_its_own_way_and_the_session_goes_on(shared, session):
    cancelled = running(shared, session, SLEEP)
    late = sent(shared, session, Action.shell("echo partial; sleep 9999", timeout=1))
    action = Action.shell("cat in - >out; exit 3", files={"in": "a"}, stdin="b", outputs=["out"])
    failed = sent(shared, session, action).result(WAIT)
    assert (failed.exit_code, dict(failed.files)) == (3, {"out": b"ab"})
    assert (late.result(WAIT).status, late.result().limit) == ("timed_out", "wall")
    cancelled.cancel()
    assert cancelled.result(WAIT).status == "cancelled"
    assert ran(session, shell("cat out")).stdout == b"ab"
    with pytest.raises(ProcessEnded):
        until(lambda: Peer(shared, session, cancelled).socket.close(), "the worker to forget it")


def test_its_processor_time_is_its_sessions_and_is_counted_once(shared):
    with shared.session() as session:
        cgroup = Cgroup(shared.sandbox(session))
        before = cgroup.cpu_seconds()
        usage = sent(shared, session, Action.python("sum(range(10**7))")).result(WAIT).usage
        by_the_kernel = cgroup.cpu_seconds() - before
    assert (usage.cpu_seconds, usage.peak_memory_bytes) == (0, 0)
    assert shared.audit(session)[-1]["usage"]["cpu_seconds"] > 0.9 * by_the_kernel


def test_input_and_controls_count_once_across_streams(shared, session):
    script = "trap 'echo -n !' USR1; echo -n '>'; until [ -e go ]; do sleep 0.02; done; cat"
    job = running(shared, session, Action.shell(script))
    with Peer(shared, session, job) as first:
        first.wait_for(b">")
        first.send(Input(0, b"one "), Signal(1, signal.SIGUSR1))
        first.wait_for(b"!")
    with Peer(shared, session, job, first.writer, since=(2, 0)) as again:
        assert (again.attached.stdout, again.attached.controls) == (2, 1)
        again.send(Signal(1, signal.SIGUSR1), Input(0, b"one two "), Input(4, b"two three"))
        again.send(CloseStdin(2))
        again.wait_for(Taken(13, 2))
        session.write("go", "")
        again.wait_for(attach.Ended)
    assert (again.stdout, job.result(WAIT).stdout) == (b"one two three", b">!one two three")


def test_a_signal_passes_input_that_is_not_read(shared, session):
    job = running(shared, session, SLEEP)
    with Peer(shared, session, job) as peer:
        offset = taken = 0
        piece = bytes(attach.MAX_DATA)
        # Until the pipe and the worker's link are full, so that all the rest has to wait.
        while offset < taken + attach.INPUT_WINDOW:
            peer.send(Input(offset, piece))
            offset += len(piece)
            with Peer(shared, session, job, peer.writer, since=None) as other:
                taken = other.attached.taken // len(piece) * len(piece)
        peer.send(Signal(1, signal.SIGTERM))
        peer.wait_for(attach.Ended)
    assert job.result(WAIT).exit_code == 128 + signal.SIGTERM


def test_a_follower_gets_all_of_a_flood_and_the_result_its_head_and_tail(shared, session):
    job = running(shared, session, Action.shell("read; seq 700000 | tee all; sha256sum <all >sum"))
    with Peer(shared, session, job, lossless=True) as peer:
        peer.send(Input(0, b"\n"))
        peer.wait_for(attach.Ended)
    result = job.result(WAIT)
    assert hashlib.sha256(peer.stdout).hexdigest().encode() in session.read("sum")
    assert (result.truncated, result.stdout) == (
        True,
        peer.stdout[: MIB // 2] + peer.stdout[-MIB // 2 :],
    )


def test_a_writer_hears_that_input_is_closed(shared, session):
    job = running(shared, session, SLEEP)
    with Peer(shared, session, job) as peer:
        peer.send(CloseStdin(1), Input(0, b"late"))
        peer.wait_for(attach.InputClosed)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (Input(5, b"x"), "only 0 bytes came"),
        (Signal(1, 0), "no signal 0"),
        (Taken(1, 1), "takes no Taken"),
    ],
)
def test_a_client_that_breaks_the_protocol_is_told_and_harms_nothing(
    shared, session, message, words
):
    job = running(shared, session, Action.command(["cat"]))
    with Peer(shared, session, job) as broken, Peer(shared, session, job) as sound:
        broken.send(message)
        assert words in broken.wait_for(attach.Refused).reason
        sound.send(Input(0, b"fine"), CloseStdin(1))
        assert job.result(WAIT).stdout == b"fine"


def test_a_sessions_processes_share_a_bound_on_their_tails(shared, session):
    large = SLEEP.model_copy(update={"max_output": 64 * MIB})
    first, _ = (running(shared, session, large) for _ in range(2))
    denied = sent(shared, session, large).result(WAIT)
    assert (denied.status, denied.error[:12]) == ("denied", "max_output: ")
    lowered = sent(shared, session, Action.shell("head -c 4M /dev/zero"), output_room=64 * MIB)
    assert len(lowered.result(WAIT).stdout) == 3 * MIB
    first.cancel()
    first.result(WAIT)
    running(shared, session, large)
