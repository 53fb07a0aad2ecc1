"""Cheap sandboxes stay on one processor each, and move when another is freer."""

import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.pools.warm_pool import WarmPool
from goldcage_workers.runtimes.gvisor import pinning, processors
from goldcage_workers.runtimes.gvisor.pinning import better
from goldcage_workers.runtimes.gvisor.processors import (
    PINNED_SLACK,
    SHARED_SLACK,
    STUB_NICE,
    USUAL_SLACK,
)
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.waiting import WAIT, until
from tests.workers.support import run, say, slacks


def allowed(sandbox):
    found = set()
    for thread in sandbox.enclosure.cgroup.threads():
        with suppress(ProcessLookupError):
            found |= os.sched_getaffinity(thread)
    return found


several = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is nowhere to move to")


@pytest.fixture(autouse=True)
def unmoved(monkeypatch):
    """Other tests crowd the processors, so a sandbox could move as it is looked at."""
    monkeypatch.setattr(pinning, "better", lambda here, *_: here)


def test_a_cheap_sandbox_of_one_cpu_is_pinned_and_no_other(gvisor, shape):
    cheap, shared = gvisor.start_cheaply(shape), gvisor.start(replace(shape, shared=True))
    for pinned, slack in (cheap, PINNED_SLACK), (shared, SHARED_SLACK):
        seen = say(pinned, "import os; print(os.cpu_count(), os.sched_getaffinity(0))")
        assert seen == "1 {0}\n"
        assert (len(allowed(pinned)), slacks(pinned)) == (1, {slack})
    for free in gvisor.start(shape), gvisor.start_cheaply(replace(shape, cpus=2)):
        assert (allowed(free), slacks(free)) == (os.sched_getaffinity(0), {USUAL_SLACK})


def test_its_stubs_give_way_to_its_kernel_and_later_ones_too(gvisor, shape):
    sandbox = gvisor.start_cheaply(shape)
    before, own = set(sandbox.enclosure.cgroup.pids()), os.getpriority(os.PRIO_PROCESS, 0)
    say(sandbox, "sleep 0 | sleep 0 | sleep 0", "shell")
    later = set()
    for pid in set(sandbox.enclosure.cgroup.pids()) - before:
        with suppress(ProcessLookupError):
            later.add(os.getpriority(os.PRIO_PROCESS, pid))
    assert os.getpriority(os.PRIO_PROCESS, sandbox._kernel) == own
    assert later == {STUB_NICE}


@several
def test_idle_sandboxes_do_not_count_and_part_as_their_actions_begin(gvisor, shape, monkeypatch):
    monkeypatch.setattr(pinning.Pins, "_watch", lambda _: None)
    monkeypatch.setattr(pinning.random, "shuffle", list.sort)
    sandboxes = []
    for _ in range(2):
        sandboxes.append(gvisor.start_cheaply(shape))
        sandboxes[-1]._pin.rest()
    first, second = sandboxes
    assert allowed(first) == allowed(second)
    first.reset_usage()
    second.reset_usage()
    assert len(allowed(first)) == len(allowed(second)) == 1
    assert allowed(first) != allowed(second)


@several
def test_a_busy_sandbox_is_told_of_its_crowded_processor_and_moved(gvisor, shape, monkeypatch):
    sandbox = gvisor.start_cheaply(shape)
    (here,) = allowed(sandbox)
    there = min(os.sched_getaffinity(0) - {here})
    # Other tests may leave no processor idle.
    monkeypatch.setattr(pinning, "better", lambda at, _, idle: there if idle[here] < 0.1 else at)
    with ThreadPoolExecutor(1) as thread, ExitStack() as stack:
        rival = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(rival.kill)
        stack.callback(sandbox.kill)
        os.sched_setaffinity(rival.pid, {here})
        thread.submit(run, sandbox, "while True: pass", timeout=WAIT)
        until(lambda: allowed(sandbox) == {there})


def test_a_sleeper_stops_counting_even_if_idle_times_cannot_be_read(gvisor, shape, monkeypatch):
    monkeypatch.setattr(processors, "idle_seconds", Mock(side_effect=OSError))
    sandbox = gvisor.start_cheaply(shape)
    until(lambda: not gvisor._pins._busy)
    sandbox.destroy()
    until(lambda: not gvisor._pins._watching)


@pytest.mark.parametrize(
    ("others", "idle", "expected"),
    [
        ({0: 1, 1: 1, 2: 1}, {}, 3),
        ({0: 1, 1: 1, 2: 1, 3: 1}, {0: 0, 3: 1}, 0),
        ({0: 2, 1: 1, 2: 2, 3: 2}, {}, 1),
        ({0: 1, 2: 1}, {}, {1, 3}),
        ({0: 1}, {}, {1, 3}),  # Processor 2 is of the same core as 0.
        ({}, {0: 0, 1: 0.3, 2: 0, 3: 0.9}, 3),
        ({}, {0: 0, 1: 0.3, 2: 0, 3: 0}, 0),
        ({}, {0: 0.4, 1: 1, 2: 1, 3: 1}, 0),
        ({3: 1}, {0: 0, 3: 0.9}, 0),
    ],
)
def test_where_a_sandbox_goes_that_lacks_a_whole_processor(monkeypatch, others, idle, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    monkeypatch.setattr(processors, "core", lambda at: at % 2)
    chosen = {better(0, Counter(others), idle) for _ in range(50)}
    assert chosen == (expected if isinstance(expected, set) else {expected})


def test_each_cheap_sandbox_has_its_own_hash_seed_and_addresses(gvisor, shape):
    script = "print(hash('x'), id(object()))"
    first, second = (say(gvisor.start_cheaply(shape), script).split() for _ in range(2))
    assert len({*first, *second}) == 4


def test_a_shape_with_two_cpus_keeps_them(gvisor, shape):
    sandbox = gvisor.start(replace(shape, shared=True, cpus=2))
    assert int(say(sandbox, "import os; print(os.cpu_count())")) == min(2, len(allowed(sandbox)))


def test_it_counts_one_processor_where_joining_a_cgroup_resets_affinity(gvisor, shape, monkeypatch):
    every = ",".join(map(str, os.sched_getaffinity(0)))
    wrap, uname = Cgroup.wrap, [*os.uname()]
    uname[2] = "6.1.0-28-amd64"
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(uname))
    monkeypatch.setattr(
        Cgroup, "wrap", lambda self, argv: wrap(self, ["taskset", "--cpu-list", every, *argv])
    )
    sandbox = gvisor.start(replace(shape, shared=True))
    assert say(sandbox, "import os; print(os.cpu_count())") == "1\n"


def test_a_start_leaves_its_thread_as_it_was(gvisor, shape):
    def settings():
        slack = Path(f"/proc/{threading.get_native_id()}/timerslack_ns").read_text()
        return os.sched_getaffinity(0), os.sched_getscheduler(0), slack

    before = settings()
    sandbox = gvisor.start(replace(shape, shared=True))
    assert settings() == before
    assert set(map(os.sched_getscheduler, sandbox.enclosure.cgroup.pids())) == {os.SCHED_BATCH}


@pytest.fixture
def pool(gvisor, shape):
    pool = WarmPool(gvisor, size=1, budget_mb=1024)
    pool.warm(shape)
    until(pool.idle)
    yield pool
    pool.close()


def test_a_batch_leaves_the_warm_sandbox_to_others(pool, shape):
    assert [pool.take(shape, "batch").warm for _ in range(2)] == [False, False]
    assert pool.take(shape).warm


def test_a_shape_that_cannot_start_displaces_no_warm_sandbox(pool, shape, gvisor, monkeypatch):
    def broken(shape):
        raise SandboxStartError("broken")

    monkeypatch.setattr(gvisor, "start", broken)
    for _ in range(2):
        with pytest.raises(SandboxStartError):
            pool.take(replace(shape, memory_mb=17))
    assert [(each["memory_mb"], each["ready"]) for each in pool.shapes()] == [(shape.memory_mb, 1)]
