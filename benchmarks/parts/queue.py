"""Measures all but the sandboxes, with jobs that do nothing."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import psutil

from benchmarks.baselines.stock_dramatiq import stock_dramatiq
from benchmarks.bench import FSYNC, WAIT, Bench, succeeded
from benchmarks.noop import THREADS, start_noop_worker
from benchmarks.rows import Row, at_least, mib, number
from goldcage import Action, Client


def rate(bench: Bench) -> Iterator[Row]:
    jobs, ours, stock = bench.size(2500, 40), [], []
    with (
        bench.rig() as rig,
        bench.rig() as other,
        stock_dramatiq(other.redis.url, THREADS) as run_stock,
    ):
        start_noop_worker(rig.fleet, bench.env)
        _run(rig.cage, jobs // 10)
        run_stock(jobs // 10)
        for _ in range(bench.size(5, 1)):
            ours.append(jobs / _run(rig.cage, jobs))
            stock.append(jobs / run_stock(jobs))
        rig.redis.client.config_set("appendfsync", "always")
        synced = jobs // 2 / _run(rig.cage, jobs // 2)
    yield Row(
        "No-op jobs/s through the whole worker, with its policy, audit log, spans and logging",
        number(statistics.median(ours)),
        statistics.median(ours) / statistics.median(stock),
        against="stock Dramatiq's",
        must=at_least(0.5),
        aim=at_least(0.8),
    )
    yield Row(f"The same, with `appendfsync always` in place of `{FSYNC}`", number(synced))
    yield Row("Baseline no-op jobs/s: stock Dramatiq", number(statistics.median(stock)))


def memory(bench: Bench) -> Iterator[Row]:
    marks = (bench.size(10_000, 30), bench.size(100_000, 300))
    # The producer is a new process, so that the other parts' memory is not counted as its own.
    with (
        bench.rig() as rig,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as producer,
    ):
        worker = start_noop_worker(rig.fleet, bench.env)
        early, late = producer.submit(_sizes, rig.redis.url, worker.pid, marks).result()
    for name, first, last in zip(("Producer", "Worker"), early, late, strict=True):
        yield Row(
            f"{name}'s memory after {marks[0]:,} and {marks[1]:,} no-op jobs",
            f"{mib(first)}, {mib(last)}",
            last / first,
            against="as much",
        )


def _noops(count: int) -> Iterator[Action]:
    return (Action.python("pass") for _ in range(count))


def _run(cage: Client, count: int) -> float:
    began = time.perf_counter()
    for result in cage.map(list(_noops(count)), WAIT):
        succeeded(result)
    return time.perf_counter() - began


def _sizes(url: str, worker_pid: int, marks: tuple[int, int]) -> list[list[int]]:
    """This process's and the worker's resident bytes at each mark of one `map`."""
    processes, sizes = (psutil.Process(), psutil.Process(worker_pid)), []
    with Client(url) as cage:
        for count, result in enumerate(cage.map(_noops(marks[-1]), WAIT), 1):
            succeeded(result)
            if count in marks:
                sizes.append([process.memory_info().rss for process in processes])
    return sizes
