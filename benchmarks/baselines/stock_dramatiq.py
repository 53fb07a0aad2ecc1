"""Dramatiq as it comes, with an actor that only counts. Run as a module, it is the worker."""

import itertools
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.baselines.base import PATIENCE
from benchmarks.rows import Broken


def _actor(url: str) -> dramatiq.Actor[[int], Any]:
    counter = itertools.count(1)

    @dramatiq.actor(broker=RedisBroker(url=url), actor_name="count")
    def count(until: int) -> None:
        if next(counter) == until:
            print(flush=True)

    return count


@contextmanager
def stock_dramatiq(url: str, threads: int) -> Iterator[Callable[[int], float]]:
    """Starts a stock worker, and yields a function that sends it so many jobs.

    That function returns the seconds until all had run.
    """
    argv = [sys.executable, "-m", __name__, url, str(threads)]
    actor, sent = _actor(url), 0

    def run(jobs: int) -> float:
        nonlocal sent
        sent += jobs
        began = time.perf_counter()
        for _ in range(jobs):
            actor.send(sent)
        if not (select.select([worker.stdout], [], [], PATIENCE)[0] and worker.stdout.read(1)):
            raise Broken("stock Dramatiq did not run every job")
        return time.perf_counter() - began

    def awake_then_run(jobs: int) -> float:
        run(1)  # An idle consumer sleeps for up to a second, which is not its throughput.
        return run(jobs)

    with subprocess.Popen(argv, stdout=subprocess.PIPE, bufsize=0) as worker:
        try:
            yield awake_then_run
        finally:
            worker.kill()
            actor.broker.client.close()


if __name__ == "__main__":
    broker = _actor(sys.argv[1]).broker
    broker.emit_after("process_boot")
    dramatiq.Worker(broker, worker_threads=int(sys.argv[2])).start()
    threading.Event().wait()
