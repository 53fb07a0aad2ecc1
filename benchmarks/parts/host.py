"""Measures a worker process's own CPU time for a job, and so the cores that it can keep busy."""

import os
import time
from collections.abc import Iterator
from unittest.mock import patch

import psutil

from benchmarks.bench import SLOTS, Bench
from benchmarks.measures import SETTLE
from benchmarks.parts.speed import sustained
from benchmarks.rows import Row, at_least, ms
from goldcage import Action
from goldcage_workers.runtimes.host import watchdog
from goldcage_workers.settings import CORES_PER_PROCESS


def host(bench: Bench) -> Iterator[Row]:
    """Python runs one thread at a time, so a process is full when it uses one core.

    The host then uses as many cores as its time for a job is a multiple of the process's.
    """
    kinds = (
        ("in a new gVisor sandbox", False, bench.size(164, 2 * SLOTS)),
        ("with `share_kernel`", True, bench.size(1640, 6 * SLOTS)),
    )
    with patch.dict(os.environ, GOLDCAGE_WORKER_PROCESSES="1"), bench.serving() as rig:
        worker = psutil.Process(rig.fleet.processes[0].pid)
        apart = [psutil.Process(), psutil.Process(rig.redis.process.pid)]
        for name, share_kernel, count in kinds:
            actions = [Action.python(program) for program in bench.programs(count)]
            time.sleep(bench.size(int(SETTLE), 0))
            before = _cpu_seconds(worker, apart)
            sustained(rig.cage, actions, share_kernel=share_kernel)
            time.sleep(bench.size(1, 0))  # The pool is filled again.
            after = _cpu_seconds(worker, apart)
            own, watch, whole = ((b - a) / count for a, b in zip(before, after, strict=True))
            yield Row(
                f"CPU time for a job {name}: the worker's process, its watchdog, the whole host",
                f"{ms(own)}, {ms(watch)}, {ms(whole)}",
                whole / own,
                unit=" cores",
                against="kept busy by one process",
                must=at_least(CORES_PER_PROCESS),
            )


def _cpu_seconds(worker: psutil.Process, apart: list[psutil.Process]) -> tuple[float, float, float]:
    """The host's time leaves out those that are `apart`, as a fleet has them on other hosts."""

    def used(processes: list[psutil.Process]) -> float:
        return sum(sum(each.cpu_times()[:2]) for each in processes)

    watchdogs = [each for each in worker.children() if _is_watchdog(each)]
    times = psutil.cpu_times()
    busy = times.user + times.nice + times.system + times.irq + times.softirq
    return used([worker]), used(watchdogs), busy - used(apart)


def _is_watchdog(process: psutil.Process) -> bool:
    try:
        return watchdog.__name__ in process.cmdline()
    except psutil.NoSuchProcess:
        return False
