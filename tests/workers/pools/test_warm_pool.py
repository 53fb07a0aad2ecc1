"""The pool over real gVisor sandboxes."""

import select
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import Mock

import pytest

from goldcage_workers.agent_link.sandbox import Consumed, SandboxStartError
from goldcage_workers.pools import demand, entries
from goldcage_workers.pools.warm_pool import WarmPool
from tests.support.waiting import SLOWNESS, WAIT, until
from tests.workers.support import is_paused, run, say


@pytest.fixture
def started(gvisor, monkeypatch):
    """Every sandbox that the runtime has started."""
    sandboxes, start = [], gvisor.start

    def recorded(shape):
        sandboxes.append(sandbox := start(shape))
        return sandbox

    monkeypatch.setattr(gvisor, "start", recorded)
    return sandboxes


@pytest.fixture
def new_pool(gvisor, monkeypatch):
    monkeypatch.setattr(entries, "KEPT_SECONDS", WAIT)
    pools = []

    def new(size=0, budget_mb=1024, **options):
        pools.append(WarmPool(gvisor, size=size, budget_mb=budget_mb, **options))
        return pools[-1]

    yield new
    for pool in pools:
        pool.close()


def gone(sandbox):
    return not sandbox.enclosure.folder.exists()


def test_a_warm_sandbox_serves_once_and_is_replaced(new_pool, shape):
    pool = new_pool(size=1)
    pool.warm(shape)
    until(pool.idle)
    first = pool.take(shape)
    assert (first.warm, say(first, "print(1)")) == (True, "1\n")
    pool.give_back(first, reusable=True)
    until(lambda: gone(first) and pool.idle())
    assert pool.take(shape) is not first


def test_the_disks_guard_passes_over_a_sandbox_only_until_it_is_taken(new_pool, shape, started):
    pool = new_pool(size=1)
    pool.warm(shape)
    until(pool.idle)
    guard = started[0].enclosure.disk
    assert guard._writers[started[0].id].unused
    assert not guard._writers[pool.take(shape).id].unused
    assert guard._guarding


def test_a_size_of_zero_starts_nothing_ahead(new_pool, shape, started):
    pool = new_pool()
    pool.warm(shape)
    taken = [pool.take(shape), pool.take(shape)]
    pool.close()
    assert started == taken
    assert not any(sandbox.warm for sandbox in taken)


def test_a_waiting_sandbox_is_paused_and_wakes_with_the_right_time(new_pool, shape, started):
    pool = new_pool(size=1)
    pool.warm(shape)
    until(pool.idle)
    until(lambda: is_paused(started[0]))
    time.sleep(2)
    before = time.time()
    assert before - 0.5 < float(say(pool.take(shape), "import time; print(time.time())"))


def test_the_pool_follows_demand_to_another_shape(new_pool, shape, started):
    pool, other = new_pool(size=1), replace(shape, memory_mb=256)
    pool.warm(shape)
    until(pool.idle)
    assert [pool.take(other).warm for _ in range(2)] == [False, False]
    until(lambda: gone(started[0]) and pool.idle())
    assert pool.take(other).warm


def test_the_memory_budget_bounds_the_pool(new_pool, shape, started):
    one = new_pool(size=1)
    one.warm(shape)
    until(one.idle)
    # Far from a whole number of sandboxes, as their sizes differ a little.
    budget_mb = round(3.5 * started.pop().resident_bytes()) >> 20
    one.close()
    pool = new_pool(size=50, budget_mb=budget_mb)
    pool.warm(shape)
    until(lambda: pool.idle() > 1 and not pool._coming)
    assert sum(sandbox.resident_bytes() for sandbox in started) <= budget_mb << 20
    assert len(started) == pool.idle()


def test_a_shape_too_large_for_the_budget_does_not_end_warming(
    new_pool, shape, gvisor, monkeypatch
):
    large, start = replace(shape, memory_mb=shape.memory_mb + 1), gvisor.start

    def start_heavy(wanted):
        sandbox = start(wanted)
        if wanted == large:
            sandbox.resident_bytes = lambda: 2 << 30
        return sandbox

    monkeypatch.setattr(gvisor, "start", start_heavy)
    pool = new_pool(size=1)
    pool.warm(large)
    until(lambda: pool._typical_bytes.get(large) and not (pool._coming or pool.idle()))
    pool.warm(shape)
    until(pool.idle, "the smaller shape to be warmed")


def test_a_sandbox_that_died_while_waiting_is_not_handed_out(new_pool, shape, started):
    pool = new_pool(size=1)
    pool.warm(shape)
    until(pool.idle)
    started[0].enclosure.cgroup.kill()
    # An empty cgroup would not do: a process may leave it before its files are closed.
    assert select.select([started[0].stream], [], [], WAIT)[0]
    assert say(pool.take(shape), "print(1)") == "1\n"


def test_a_broken_runtime_fails_the_caller_and_is_not_hammered(
    new_pool, shape, gvisor, monkeypatch
):
    tries = []

    def broken(shape):
        tries.append(threading.current_thread())
        raise SandboxStartError("broken")

    monkeypatch.setattr(gvisor, "start", broken)
    pool = new_pool(size=4)
    pool.warm(shape)
    until(lambda: tries)
    with pytest.raises(SandboxStartError, match="broken"):
        pool.take(shape)
    assert len(tries) == 2


def test_giving_back_does_not_wait_for_the_destruction(new_pool, shape, monkeypatch):
    pool, returned = new_pool(), threading.Event()
    sandbox = pool.take(shape)
    destroy = sandbox.destroy
    monkeypatch.setattr(sandbox, "destroy", lambda: returned.wait(WAIT) and destroy())
    pool.give_back(sandbox, reusable=False)
    returned.set()
    pool.close()
    assert gone(sandbox)


def test_a_kept_sandbox_serves_only_its_own_batch_and_shape(new_pool, shape):
    pool = new_pool()
    kept = pool.take(shape, "tenant:a")
    say(kept, "open('left', 'w').write('x')")
    pool.give_back(kept, reusable=True)
    others = [(shape, None), (shape, "tenant:b"), (replace(shape, cpus=2), "tenant:a")]
    assert all(pool.take(*other) is not kept for other in others)
    assert pool.take(shape, "tenant:a") is kept
    assert say(kept, "import os; print(os.listdir())") == "[]\n"


LEAKS_A_FILE = """
    import socket
    a, b = socket.socketpair()
    with open("held", "wb", buffering=0) as file:
        file.write(bytes(1 << 20))
        socket.send_fds(a, [b"x"], [file.fileno(), b.fileno()])
"""


@pytest.mark.parametrize(
    ("script", "timeout", "reusable"),
    [
        pytest.param("", WAIT, False, id="the caller's doubt"),
        pytest.param("while True: pass", 0.2, True, id="a timeout"),
        pytest.param("b'x' * (512 << 20)", WAIT, True, id="out of memory"),
        pytest.param("for n in range(2100): open(str(n), 'w')", WAIT, True, id="a mess"),
        pytest.param(LEAKS_A_FILE, WAIT, True, id="a file held open by a socket"),
    ],
)
def test_any_doubt_retires_a_kept_sandbox(new_pool, shape, script, timeout, reusable):
    pool, shape = new_pool(), replace(shape, memory_mb=64, disk_mb=16)
    doubted = pool.take(shape, "batch")
    run(doubted, script, timeout=timeout)
    pool.give_back(doubted, reusable=reusable)
    assert pool.take(shape, "batch") is not doubted
    until(lambda: gone(doubted))


@pytest.mark.parametrize(
    ("limit", "value"), [("KEPT_SECONDS", 0.1), ("MAX_TURNS", 1), ("MAX_GROWTH", -1 << 30)]
)
def test_a_kept_sandbox_does_not_last(new_pool, shape, monkeypatch, limit, value):
    monkeypatch.setattr(entries, limit, value)
    pool = new_pool()
    kept = pool.take(shape, "batch")
    say(kept, "")
    pool.give_back(kept, reusable=True)
    until(lambda: gone(kept), seconds=20 * SLOWNESS)


def test_a_runtime_that_cannot_share_never_does(new_pool, shape, gvisor, monkeypatch):
    monkeypatch.setattr(gvisor, "shares_kernel", False)
    pool = new_pool()
    first = pool.take(shape, "batch")
    say(first, "")
    pool.give_back(first, reusable=True)
    assert pool.take(shape, "batch") is not first


def test_usage_is_each_actions_own(new_pool, shape):
    pool, used = new_pool(), []
    for script in "import time\nwhile time.process_time() < 1: pass", "":
        sandbox = pool.take(shape, "batch")
        say(sandbox, script)
        used.append((sandbox, sandbox.consumed().cpu_seconds))
        pool.give_back(sandbox, reusable=True)
    assert used[0][0] is used[1][0]
    assert used[1][1] < used[0][1]


def test_callers_at_once_never_get_the_same_sandbox(new_pool, shape):
    pool = new_pool(size=2)
    pool.warm(shape)

    def one(number):
        sandbox = pool.take(shape, f"batch {number % 2}")
        said = say(sandbox, f"print({number})")
        pool.give_back(sandbox, reusable=True)
        return int(said), sandbox.id

    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(one, range(24)))
    assert [number for number, _ in results] == list(range(24))
    assert not {id for _, id in results[::2]} & {id for _, id in results[1::2]}


def test_a_batch_leaves_the_warm_sandbox_while_jobs_fill_the_processors(
    new_pool, shape, gvisor, monkeypatch
):
    monkeypatch.setattr(gvisor, "start_cheaply", cheaply := Mock(wraps=gvisor.start_cheaply))
    pool = new_pool(size=1, processors=1)
    pool.warm(shape)

    def take(*, batch):
        until(pool.idle)
        sandbox = pool.take(shape, one_shot=True, batch=batch)
        monkeypatch.setattr(sandbox, "consumed", Consumed)
        return sandbox

    running = take(batch=True)
    assert take(batch=True).warm, "a job that only waits was counted"
    monkeypatch.setattr(running, "consumed", lambda: Consumed(cpu_seconds=10 * WAIT))
    assert (take(batch=True).warm, cheaply.call_count) == (False, 1)
    assert take(batch=False).warm
    pool.give_back(running, reusable=False)
    assert take(batch=True).warm


def test_a_backlog_starts_cheaply_and_nothing_is_warmed_until_it_ends(
    new_pool, shape, gvisor, started, monkeypatch
):
    monkeypatch.setattr(demand, "BACKLOG_SECONDS", 10 * WAIT)
    pool, start, cheap = new_pool(size=1, processors=1), gvisor.start, []
    asked, go_on = threading.Event(), threading.Event()

    def slow(shape):
        asked.set()
        assert go_on.wait(WAIT)
        return start(shape)

    def cheaply(shape):
        cheap.append(shape)
        return start(shape)

    monkeypatch.setattr(gvisor, "start", slow)
    monkeypatch.setattr(gvisor, "start_cheaply", cheaply)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(pool.take, shape, one_shot=True)
        assert asked.wait(WAIT)
        pool.take(shape, one_shot=True)
        go_on.set()
    pool.take(shape, one_shot=True)
    pool.take(shape)
    assert (len(cheap), len(started), pool._coming.total()) == (2, 4, 0)
    with pool._changed:
        pool._demand.backlog_ends = time.monotonic() + 0.1
        pool._changed.notify_all()
    until(pool.idle)
