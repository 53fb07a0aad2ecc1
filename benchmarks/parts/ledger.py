"""Measures what a job in a batch costs Redis, beside the first release."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from benchmarks.bench import FSYNC, WAIT, Bench
from benchmarks.rows import Broken, Row, at_most, number
from tests.releases.fixture import RELEASE, check_out, importing
from tests.support.paths import CHECKOUT
from tests.support.redis_server import RedisServer

# It uses only what both releases have, and maps as many no-ops as each line of its input says.
_PRODUCER = f"""
import sys
from goldcage import Action, Client

with Client(sys.argv[1]) as cage:
    for count in map(int, sys.stdin):
        results = cage.map([Action.python("pass") for _ in range(count)], {WAIT})
        sound = sum(each.status == "succeeded" and len(each.attempts) == 1 for each in results)
        print(sound, flush=True)
"""


class Cost(NamedTuple):
    """What Redis has spent."""

    seconds: float
    commands: float


def redis_cpu(bench: Bench) -> Iterator[Row]:
    jobs, rounds = bench.size(2000, 100), bench.size(5, 1)
    with (
        _batches(bench, CHECKOUT) as run_ours,
        _batches(bench, check_out(bench.folder("released"), "benchmarks", "tests")) as run_theirs,
    ):
        # The first round warms up.
        _, *turns = [(run_ours(jobs), run_theirs(jobs)) for _ in range(1 + rounds)]
    ours, theirs = (
        Cost(*map(statistics.median, zip(*costs, strict=True)))
        for costs in zip(*turns, strict=True)
    )
    yield Row(
        "Redis's CPU time for a job in a batch",
        _figure(ours),
        ours.seconds / theirs.seconds,
        against=f"{RELEASE}'s",
        must=at_most(0.4),
        aim=at_most(0.2),
    )
    yield Row(f"Baseline: the same for the release {RELEASE}", _figure(theirs))


def _figure(cost: Cost) -> str:
    return f"{number(cost.seconds * 1e6)} µs, {number(cost.commands)} commands"


@contextmanager
def _batches(bench: Bench, source: Path) -> Iterator[Callable[[int], Cost]]:
    """Starts a Redis, with the client and the no-op worker of this source.

    It gives a function that runs a batch, and says what each job cost.
    """
    folder, env = bench.folder("ledger"), os.environ | bench.env | importing(source)

    @contextmanager
    def python(*argv: str, **streams: Any) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            [sys.executable, *argv], cwd=source, env=env, text=True, **streams
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    with (
        RedisServer(folder / "redis", "--appendfsync", FSYNC) as redis,
        (folder / "worker.log").open("w") as log,
        python("-m", "benchmarks.noop", redis.url, stdout=log, stderr=log),
        python("-c", _PRODUCER, redis.url, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client,
    ):

        def run(jobs: int) -> Cost:
            assert client.stdin
            assert client.stdout
            before = _spent(redis)
            _map(client.stdin, client.stdout, jobs)
            return Cost(*((b - a) / jobs for a, b in zip(before, _spent(redis), strict=True)))

        yield run


def _map(orders: IO[str], answers: IO[str], jobs: int) -> None:
    print(jobs, file=orders, flush=True)
    if (sound := int(answers.readline() or 0)) != jobs:
        raise Broken(f"only {sound} of {jobs} measured jobs succeeded at their first attempt")


def _spent(redis: RedisServer) -> Cost:
    info = redis.client.info()
    return Cost(info["used_cpu_user"] + info["used_cpu_sys"], info["total_commands_processed"])
