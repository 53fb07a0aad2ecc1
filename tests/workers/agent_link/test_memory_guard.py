"""The host holds a gVisor session to its memory, whatever the worker and the agent do."""

import threading
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import pytest

from goldcage_workers.agent_link.stepper import OUT_OF_MEMORY
from goldcage_workers.runtimes.gvisor import memory_guard
from goldcage_workers.runtimes.gvisor.sandbox import OVERHEAD_MB, GvisorSandbox
from goldcage_workers.runtimes.host.memory_brake import MOST_OVERRUN, MemoryBrake
from goldcage_workers.runtimes.host.own_cgroup import table
from tests.support.waiting import WAIT, until
from tests.workers.stepping import Stepping

MEMORY_MB = 64
LIMIT = (MEMORY_MB + OVERHEAD_MB) << 20
BOUND = LIMIT + MOST_OVERRUN + LIMIT // 16
GROWN = 64 << 20
"""More than gVisor itself comes to take in these tests."""
HOG = "python3 -c 'b\"x\" * (1 << 30)'"


@pytest.fixture
def session(gvisor):
    with Stepping(gvisor, {"memory_mb": MEMORY_MB}) as stepping:
        yield stepping


def test_the_offender_is_held_and_not_killed_while_the_worker_is_frozen(gvisor, monkeypatch):
    thaw = threading.Event()
    monkeypatch.setattr(MemoryBrake, "wait", lambda *_: not thaw.wait(WAIT))
    with ThreadPoolExecutor() as threads, Stepping(gvisor, {"memory_mb": MEMORY_MB}) as session:
        cgroup = session.sandbox.enclosure.cgroup
        name, count = {1: ("oom_control", "under_oom"), 2: ("events", "high")}[cgroup.version]
        step = threads.submit(session.run, "shell", HOG)
        try:
            # gVisor may give up at the brake, but it is not the host that kills it.
            until(lambda: table(cgroup.paths["memory"], f"memory.{name}")[count] or step.done())
            assert cgroup.peak_bytes() <= BOUND
            assert cgroup.oom_kills() == 0
        finally:
            thaw.set()


@pytest.mark.slow  # It needs a host that is quiet enough for the guard to lend in time.
def test_an_offender_that_outruns_its_killer_has_run_out_of_memory(gvisor, monkeypatch):
    monkeypatch.setattr(GvisorSandbox, "_signal", lambda *_: None)
    with Stepping(gvisor, {"memory_mb": MEMORY_MB}) as session:
        step = session.run("shell", "python3 -c 'b\"x\" * (300 << 20)' && echo outran")
        assert (step.status, step.stdout) == ("out_of_memory", "outran\n")


def test_one_large_read_is_survived_and_the_loan_is_taken_back(session):
    assert session.run("shell", "dd if=/dev/zero of=/dev/null bs=300M").status == "out_of_memory"
    cgroup = session.sandbox.enclosure.cgroup
    name = "memory.limit_in_bytes" if cgroup.version == 1 else "memory.max"
    until(lambda: int((cgroup.paths["memory"] / name).read_text()) <= BOUND + GROWN)
    assert session.shell("echo on") == "on\n"


def test_an_agent_that_kills_nothing_gets_only_the_loan_and_then_dies(gvisor, monkeypatch):
    monkeypatch.setattr(GvisorSandbox, "_signal", lambda *_: None)
    monkeypatch.setattr(memory_guard, "MOST_LENT", 32 << 20)
    monkeypatch.setattr(memory_guard, "PATIENCE", 1)
    with Stepping(gvisor, {"memory_mb": MEMORY_MB}) as session:
        assert session.run("shell", HOG).status == "out_of_memory"
        assert session.stepper.ended == OUT_OF_MEMORY
        assert session.sandbox.consumed().peak_memory_bytes <= BOUND + GROWN + (32 << 20)


def test_memory_that_no_kill_frees_ends_the_session_between_steps(session, monkeypatch):
    monkeypatch.setattr(memory_guard, "PATIENCE", 2)
    leak = """
        import ctypes, os, time
        while not os.path.exists("go"):
            time.sleep(0.05)
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.c_void_p
        while True:
            place = libc.shmat(libc.shmget(0, 8 << 20, 0o600), None, 0)
            ctypes.memset(place, 1, 8 << 20)
            libc.shmdt(ctypes.c_void_p(place))
    """
    session.write("leak.py", dedent(leak).encode())
    session.shell("python3 leak.py &")
    session.run("write", path="go", stdin=b"")
    assert session.over.wait(WAIT)
    assert session.stepper.ended == OUT_OF_MEMORY


def test_the_guards_thread_ends_with_its_sandbox(gvisor):
    before = set(threading.enumerate())
    with Stepping(gvisor):
        [guard] = [each for each in set(threading.enumerate()) - before if "guard" in each.name]
    until(lambda: not guard.is_alive())


@pytest.mark.timeout(600)
def test_a_crowd_of_processes_leaves_the_session_all_of_its_memory(gvisor):
    with Stepping(gvisor, {"memory_mb": 128}) as session:
        crowd = "mkfifo never; for i in $(seq 400); do read <>never & done; kill $(jobs -p); wait"
        session.run("shell", crowd, timeout=5 * WAIT)
        assert session.value("len(b'x' * (100 << 20)) >> 20") == "100"
