"""A batch's kept sandboxes stay on one processor each, but only while their actions are short."""

import os
import re
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import pytest

from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.pools.warm_pool import WarmPool
from goldcage_workers.runtimes.gvisor import pinning, processors
from goldcage_workers.runtimes.gvisor.pinning import Pins
from goldcage_workers.runtimes.gvisor.processors import PINNED_SLACK, PINNED_SLICE, USUAL_SLACK
from goldcage_workers.runtimes.host.cgroups import Cgroup
from tests.support.waiting import WAIT, until
from tests.workers.support import say, slacks


def allowed(sandbox):
    found = set()
    for thread in sandbox.enclosure.cgroup.threads():
        with suppress(ProcessLookupError):
            found |= os.sched_getaffinity(thread)
    return found


def test_quick_turns_pin_each_to_its_own_processor_and_a_long_one_lets_go(gvisor, shape):
    first, second = (gvisor.start(replace(shape, shared=True)) for _ in range(2))
    every = os.sched_getaffinity(0)

    def spread():
        first.reset_usage()
        second.reset_usage()
        here, there = allowed(first), allowed(second)
        apart = len(here) == len(there) == 1 and len(here | there) == min(2, len(every))
        return apart and slacks(first) == {PINNED_SLACK}

    until(spread)
    until(lambda: allowed(first) == allowed(second) == every)
    until(lambda: slacks(first) == {USUAL_SLACK})
    assert say(first, "import os; print(os.cpu_count())") == "1\n"


def test_pinning_lengthens_the_time_slice_and_changes_no_policy_or_priority(gvisor, shape):
    cgroup = gvisor.start(shape).enclosure.cgroup
    thread = cgroup.pids()[0]

    def settings():
        found = re.findall(r"se\.slice *: *(\d+)", Path(f"/proc/{thread}/sched").read_text())
        return os.getpriority(os.PRIO_PROCESS, thread), os.sched_getscheduler(thread), found

    os.setpriority(os.PRIO_PROCESS, thread, 3)
    nice, policy, usual = settings()
    processors.allow(cgroup, {min(os.sched_getaffinity(0))})
    release = [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]
    longer = [str(PINNED_SLICE)] if usual and release >= [6, 12] else usual
    assert settings() == (nice, policy, longer)
    processors.allow(cgroup)
    assert settings() == (nice, policy, usual)


def test_a_cheap_sandbox_stays_where_it_started_until_its_action_is_long(
    gvisor, shape, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(pinning, "SHORT_SECONDS", 10 * WAIT)
        short = gvisor.start_cheaply(shape)
        wide = gvisor.start_cheaply(replace(shape, cpus=2))
        assert (len(allowed(short)), slacks(short)) == (1, {PINNED_SLACK})
        assert slacks(wide) == {USUAL_SLACK}
        short.destroy()
    until(lambda: not gvisor._pins._used.total())
    long = gvisor.start_cheaply(shape)
    until(lambda: allowed(long) == os.sched_getaffinity(0) and slacks(long) == {USUAL_SLACK})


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


def test_starts_beyond_one_a_processor_are_pinned_and_spread(shape):
    pins, every = Pins(), os.sched_getaffinity(0)
    with ExitStack() as starts:
        early, late = ([starts.enter_context(pins.starting(shape)) for _ in every] for _ in "12")
        with pins.starting(replace(shape, cpus=2)) as wide:
            assert len(wide) == min(2, len(every))
    assert {len(each) for each in early} == {min(2, len(every))}
    assert sorted(map(list, late)) == [[processor] for processor in sorted(every)]
    with pins.starting(shape) as afterwards:
        assert len(afterwards) == min(2, len(every))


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
