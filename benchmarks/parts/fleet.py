"""Measures what idle workers cost Redis: by themselves, and for each job that one of them takes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from benchmarks.bench import WAIT, Bench, Rig, succeeded
from benchmarks.rows import Broken, Row, at_most, number
from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.ledger import Ledger
from goldcage_workers.settings import WorkerSettings
from tests.support.paths import CHECKOUT
from tests.support.redis_server import RedisServer

RATE = 100
"""Jobs a second, each submitted once the one before has its result."""
PER_PROCESS = 40


def idle_workers(bench: Bench) -> Iterator[Row]:
    count, rounds = bench.size(200, 4), bench.size(4, 1)
    # A whole number of heartbeats, as workers that started together beat together.
    seconds = bench.size(2, 1) * WorkerSettings.load().lease / 4
    with _fleet(bench, 1) as one, _fleet(bench, count) as many:
        for rig in (one, many):  # Each worker's first job opens connections.
            for _ in range(count):
                _run(rig)
        turns = [(_serve(one, seconds), _serve(many, seconds)) for _ in range(rounds)]
        time.sleep(bench.size(2, 0))  # The last jobs are still being archived.
        before = [_cpu_seconds(rig.redis) for rig in (one, many)]
        time.sleep(rounds * seconds)
        alone, together = (
            (_cpu_seconds(rig.redis) - began) / (rounds * seconds)
            for rig, began in zip((one, many), before, strict=True)
        )
    (few_cost, few_rate), (cost, rate) = (
        map(statistics.mean, zip(*each, strict=True)) for each in zip(*turns, strict=True)
    )
    yield Row(
        f"Redis's CPU time for a single job, with {count} idle workers",
        f"{number(cost * 1e6)} µs at {number(rate)} jobs/s",
        cost / few_cost,
        against="that with one",
        must=at_most(1.5),
        aim=at_most(1.1),
    )
    yield Row(
        "Baseline: the same with one idle worker",
        f"{number(few_cost * 1e6)} µs at {number(few_rate)} jobs/s",
    )
    yield Row(
        "Redis's CPU time for each further idle worker",
        f"{number((together - alone) / (count - 1) * 1e6)} µs a second",
    )


@contextmanager
def _fleet(bench: Bench, count: int) -> Iterator[Rig]:
    """Starts a rig with `count` workers, and waits until the ledger knows them all."""
    with bench.rig() as rig, ExitStack() as stack:
        log = stack.enter_context((rig.fleet.folder / "workers.log").open("wb"))
        processes = []
        for first in range(0, count, PER_PROCESS):
            some = min(PER_PROCESS, count - first)
            argv = [sys.executable, "-m", "benchmarks.idle_workers", rig.redis.url, str(some)]
            env = os.environ | bench.env
            processes.append(subprocess.Popen(argv, cwd=CHECKOUT, env=env, stdout=log, stderr=log))
            stack.callback(processes[-1].wait)
            stack.callback(processes[-1].kill)
        ledger = stack.enter_context(Ledger(Settings.load(redis_url=rig.redis.url)))

        def ready() -> int:
            return sum(worker.state == "ready" for worker in ledger.admin.workers())

        ends = time.monotonic() + WAIT
        while ready() < count:
            if time.monotonic() > ends or any(each.poll() is not None for each in processes):
                raise Broken(f"only {ready()} of {count} workers started")
            time.sleep(0.2)
        yield rig
        if ready() < count:
            raise Broken(f"only {ready()} of {count} workers lasted")


def _serve(rig: Rig, seconds: float) -> tuple[float, float]:
    """Runs jobs for `seconds`. Gives each one's share of all Redis's CPU time, and their rate."""
    jobs, before, began = 0, _cpu_seconds(rig.redis), time.monotonic()
    while time.monotonic() < began + seconds:
        _run(rig)
        jobs += 1
        time.sleep(max(0, began + jobs / RATE - time.monotonic()))
    return (_cpu_seconds(rig.redis) - before) / jobs, jobs / (time.monotonic() - began)


def _run(rig: Rig) -> None:
    succeeded(rig.cage.run(Action.python("pass"), WAIT))


def _cpu_seconds(redis: RedisServer) -> float:
    info = redis.client.info("cpu")
    return float(info["used_cpu_user"] + info["used_cpu_sys"])
