"""Measures what sandboxes cost a busy action, an idle host, and a greedy action's neighbour."""

import statistics
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from benchmarks.bench import WAIT, Bench, Rig, succeeded
from benchmarks.measures import PAUSE, SETTLE, survey
from benchmarks.parts.speed import one_at_a_time
from benchmarks.rows import Broken, Row, at_most, mib, ms, number, percentile
from goldcage import Action, Client, WaitTimeout
from goldcage_workers.runtimes.host.cgroups import Cgroup

BUSY = """
import time
def work(total=0):
    for each in range({turns}):
        total = (total * 31 + each) % 1_000_003
began = time.perf_counter()
work()
print(time.perf_counter() - began)
"""
GREEDY = """
import os
print("begun")
while True:
    try:
        os.fork()
    except OSError:
        pass
"""


def cpu_bound(bench: Bench) -> Iterator[Row]:
    program, inside, outside = _busy(bench), [], []
    with bench.serving() as rig:
        time.sleep(SETTLE)
        for _ in range(bench.size(21, 1)):
            time.sleep(PAUSE)
            inside.append(_loop_seconds(rig.cage, program))
            time.sleep(PAUSE)
            outside.append(float(bench.unsandboxed.run(program).stdout))
    # A shared host's speed drifts by more than the margin, so each run is held to the next.
    ratio = statistics.median(ours / plain for ours, plain in zip(inside, outside, strict=True))
    yield Row(
        "A CPU-bound action in gVisor, and unsandboxed",
        f"{ms(statistics.median(inside))}, {ms(statistics.median(outside))}",
        100 * (ratio - 1),
        unit="%",
        against="slower",
        must=at_most(10),
        aim=at_most(3),
    )


def idle(bench: Bench) -> Iterator[Row]:
    seconds = bench.size(15, 3)
    with bench.serving() as rig:
        rig.fleet.start_control(env=bench.env)
        succeeded(rig.cage.run(Action.python(""), WAIT))
        time.sleep(SETTLE)
        before, _ = _cpu_seconds(rig)
        time.sleep(seconds)
        after, sandboxes = _cpu_seconds(rig)
        if not sandboxes:
            raise Broken("no sandbox was waiting warm")
        size = statistics.median(sandbox.memory_bytes() for sandbox in sandboxes)
    share = 100 * (after - before) / seconds
    yield Row(
        f"Idle fleet: Redis, control, a worker and {len(sandboxes)} warm sandboxes",
        f"{number(share)}% of a core",
        share,
        unit="%",
        must=at_most(2),
    )
    yield Row("Memory of a warm gVisor sandbox", mib(size))


def neighbour(bench: Bench) -> Iterator[Row]:
    actions = [Action.python(program) for program in bench.programs(bench.size(9, 2))]

    def measure(cage: Client) -> tuple[float, float]:
        short = percentile(one_at_a_time(cage, actions), 50)
        loops = [_loop_seconds(cage, _busy(bench)) for _ in range(bench.size(3, 1))]
        return short, percentile(loops, 50)

    with bench.serving() as rig:
        time.sleep(SETTLE)
        alone = measure(rig.cage)
        with _greedy(rig.cage):
            beside = measure(rig.cage)
    names = ("submit to result, p50", "a CPU-bound action")
    for name, quiet, crowded in zip(names, alone, beside, strict=True):
        yield Row(
            f"Alone, and beside an action that spins and forks: {name}",
            f"{ms(quiet)}, {ms(crowded)}",
            crowded / quiet,
            against="as long",
        )


def _busy(bench: Bench) -> str:
    return BUSY.format(turns=bench.size(10_000_000, 1_000_000))


def _loop_seconds(cage: Client, program: str) -> float:
    return float(succeeded(cage.run(Action.python(program), WAIT)).stdout)


def _cpu_seconds(rig: Rig) -> tuple[float, list[Cgroup]]:
    """Returns the CPU seconds that the rig has used, sandboxes included, and those sandboxes."""
    seconds, sandboxes = survey(rig, lambda process: sum(process.cpu_times()[:4]))
    return seconds + sum(sandbox.cpu_seconds() for sandbox in sandboxes), sandboxes


@contextmanager
def _greedy(cage: Client) -> Iterator[None]:
    """Keeps one greedy action running, sending another whenever a limit ends the last."""
    begun, enough = threading.Event(), threading.Event()

    def keep_going() -> None:
        while not enough.is_set():
            job = cage.submit(Action.python(GREEDY))
            if not next(job.logs(follow=True), None):
                raise Broken(f"the greedy action never began: {job.result(WAIT).error}")
            begun.set()
            while not enough.is_set():
                with suppress(WaitTimeout):
                    job.result(0.5)
                    break
            job.cancel()

    with ThreadPoolExecutor(1) as thread:
        going = thread.submit(keep_going)
        going.add_done_callback(lambda _: begun.set())
        try:
            begun.wait(WAIT)
            yield
        finally:
            enough.set()
        going.result()
