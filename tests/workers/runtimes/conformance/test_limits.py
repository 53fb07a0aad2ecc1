"""An action is stopped at its limits, and only there."""

import pytest

from tests.support.waiting import SLOWNESS, WAIT
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL, printed

LIMIT = 3 + 2 * SLOWNESS


@shows(Feature.PROCESSES)
def test_a_background_child_does_not_hold_the_result_or_outlive_it(run):
    first, second = run.in_turn(
        run.action("shell", "setsid sleep 9999 & kill -0 $! && echo word"),
        run.action("shell", "cat /proc/[0-9]*/comm"),
    )
    assert printed(first) == "word\n"
    assert "bash" in printed(second)
    assert "sleep" not in printed(second)


@shows(Feature.DEADLINE, Feature.SCRIPTS)
def test_a_nested_wait_times_out_with_its_output_kept(run):
    result = run.shell("echo before; bash -c 'sleep 9999'", timeout=LIMIT)
    assert (result.status, result.exit_code, result.stdout) == ("timed_out", None, b"before\n")
    assert LIMIT <= result.timings.run < WAIT


@shows(Feature.DEADLINE, Feature.SCRIPTS)
def test_loops_that_ignore_signals_and_leave_the_session_are_stopped(run):
    script = """
        export loop='trap "" TERM HUP INT; echo "$0 runs"; while :; do echo >>"$0"; done'
        setsid bash -c "$loop" a &
        bash -c "$loop" b
    """
    result = run.shell(script, timeout=LIMIT, outputs=["a", "b"])
    assert result.status == "timed_out"
    assert sorted(result.stdout.splitlines()) == [b"a runs", b"b runs"]
    # Files are collected only once the PID namespace is empty.
    assert (sorted(result.files), result.file_errors) == (["a", "b"], {})


@shows(Feature.MEMORY, Feature.SCRIPTS)
def test_the_runtimes_overhead_is_not_taken_from_the_ceiling(run):
    result = run.python("print(len(b'x' * (108 << 20)) >> 20)", **SMALL)
    assert printed(result) == "108\n"
    assert result.usage.peak_memory_bytes > 108 << 20
    assert result.usage.cpu_seconds > 0


@shows(Feature.MEMORY, Feature.SCRIPTS)
@pytest.mark.parametrize("script", ["exit 137", "kill -KILL $$"])
def test_code_137_is_not_mistaken_for_out_of_memory(run, script):
    result = run.shell(script)
    assert (result.status, result.exit_code) == ("failed", 137)


@shows(Feature.DISK, Feature.SCRIPTS)
def test_a_full_disk_gives_enospc_wherever_it_is_written(run):
    script = """
        import errno, os
        def fill(path):
            try:
                with open(path, "wb", buffering=0) as file:
                    for _ in range(64):
                        file.write(bytes(1 << 20))
            except OSError as error:
                print(errno.errorcode[error.errno], end=" ")
            return os.path.getsize(path)
        sizes = [fill(path) for path in ("a", os.path.expanduser("~/a"), "/tmp/a", "/var/tmp/a")]
        print(sum(sizes) >> 20)
    """
    *errors, written = printed(run.python(script, **SMALL)).split()
    assert errors == ["ENOSPC"] * 4
    assert SMALL["disk_mb"] * 0.75 <= int(written) <= SMALL["disk_mb"] * 1.25


@shows(Feature.PROCESSES)
def test_tasks_without_end_are_refused_and_the_action_lives_on(run):
    script = """
        import _thread, os
        _thread.stack_size(1 << 16)
        (lock := _thread.allocate_lock()).acquire()
        try:
            for count in range(2000):
                _thread.start_new_thread(lock.acquire, ())
        except RuntimeError:
            try:
                os.fork()
            except BlockingIOError:
                print(count)
        os._exit(0)
    """
    assert 1000 < int(printed(run.python(script))) <= 1024


@shows(Feature.PROCESSES)
def test_max_processes_holds_for_root_too(run):
    script = """
        import os, signal
        try:
            for count in range(100):
                os.fork() or signal.pause()
        except BlockingIOError:
            print(count)
    """
    user = "sandbox" if run.risk == "low" or run.mode == "shared" else "root"
    assert 12 <= int(printed(run.python(script, max_processes=20, user=user))) <= 20


@shows(Feature.DEADLINE)
def test_cpu_timeout_stops_a_loop_and_not_a_sleeper(run):
    spin = run.program("spin", cpu_timeout=SLOWNESS, timeout=WAIT)
    assert (spin.status, spin.limit, spin.stdout) == ("timed_out", "cpu", b"before\n")
    assert spin.usage.cpu_seconds >= SLOWNESS
    sleep = run.program("sleep", cpu_timeout=SLOWNESS, timeout=LIMIT)
    assert (sleep.status, sleep.limit) == ("timed_out", "wall")


@shows(Feature.DEADLINE, Feature.SCRIPTS)
def test_cpu_timeout_counts_children_and_no_earlier_action(run):
    children = "while :; do bash -c 'for ((i = 0; i < 20000; i++)); do :; done'; done"
    first, second = run.in_turn(
        run.action("shell", children, cpu_timeout=SLOWNESS),
        run.action("shell", "true", cpu_timeout=SLOWNESS / 2),
    )
    assert (first.status, first.limit) == ("timed_out", "cpu")
    assert (second.status, second.limit) == ("succeeded", None)
