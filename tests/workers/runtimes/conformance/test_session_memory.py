"""A session that runs out of memory loses the offender, and nothing else."""

import pytest

from tests.support.waiting import until
from tests.workers.runtimes.conformance.features import Feature, shows
from tests.workers.runtimes.conformance.support import SMALL
from tests.workers.stepping import Stepping

HOARD = 'hoard = b"x" * (400 << 20); import time; time.sleep(999)'
HOG = f"python3 -c '{HOARD}'"


@pytest.fixture
def small(sandboxes):
    """Has a file, a background process and a variable, and must keep the first two."""
    with Stepping(sandboxes, SMALL) as session:
        session.shell("echo 1 >kept; sleep 9020 & until pgrep -x sleep; do sleep 0.02; done")
        session.value("x = 1")
        yield session
        assert (session.read("kept"), session.sleepers()) == (b"1\n", {"9020"})


@shows(Feature.SESSIONS, Feature.MEMORY)
def test_a_child_that_takes_too_much_costs_only_its_step(small):
    for script in HOG, f"{HOG} | cat", f"{HOG} & {HOG} & wait":
        step = small.run("shell", f"echo before; {script}")
        assert (step.status, step.stdout, step.error) == ("out_of_memory", "before\n", None)
    assert small.value("x") == "1"
    assert small.run("shell", "exit 137").status == "failed"
    assert small.value("len(b'x' * (90 << 20)) >> 20") == "90"


@shows(Feature.SESSIONS, Feature.MEMORY)
def test_a_cell_that_takes_too_much_costs_only_the_variables(small):
    step = small.run("python", HOARD)
    assert (step.status, step.variables_lost) == ("out_of_memory", True)
    assert small.value("'x' in globals()") == "False"
    small.value("x = 2")
    step = small.run("python", HOARD, interpreter_name="greedy")
    assert (step.status, step.variables_lost, small.value("x")) == ("out_of_memory", True, "2")


@shows(Feature.SESSIONS, Feature.MEMORY)
def test_an_offender_in_the_background_is_no_steps_fault(small):
    pid = small.shell(f"mkfifo go; (read <go; exec {HOG}) & echo $!").strip()
    small.shell(f"echo >go; while [ -e /proc/{pid} ]; do sleep 0.05; done")

    small.shell(f"(until [ -e start ]; do sleep 0.05; done; {HOG}; echo $? >code) &")
    small.write("start", b"")
    until(lambda: small.run("read", path="code").files.get("content") == b"137\n")
    assert small.run("shell", "false").status == "failed"
    assert small.value("x") == "1"
