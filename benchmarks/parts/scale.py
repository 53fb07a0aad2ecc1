"""Measures the ledger under a long backlog, and under many callers."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import TypeVar

from benchmarks.bench import WAIT, Bench, succeeded
from benchmarks.measures import queued
from benchmarks.noop import start_noop_worker
from benchmarks.rows import Broken, Row, at_most, ms
from goldcage import Action
from goldcage_core.config.settings import Settings
from goldcage_core.contract.status import Status
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claim import Claim
from tests.support.waiting import until

T = TypeVar("T")

NOOP = Action.python("pass")
QUEUE = "medium"
LEASE = 0.1
SLOW_MICROSECONDS = 1000


class _Backlog:
    """A queue of a given depth with no worker and no reaper, and the times of calls on it."""

    def __init__(self, bench: Bench, stack: ExitStack, depth: int) -> None:
        self.rig = stack.enter_context(bench.rig())
        self.ledger = stack.enter_context(Ledger(Settings.load(redis_url=self.rig.redis.url)))
        self.times: dict[str, list[float]] = defaultdict(list)
        self._redis = self.rig.redis.client
        self._redis.config_set("maxmemory", "1000gb")  # Each claimed job reserves room.
        self._redis.config_set("slowlog-log-slower-than", SLOW_MICROSECONDS)
        self._redis.config_set("slowlog-max-len", 100_000)
        self._jobs = [self.rig.cage.submit(NOOP) for _ in range(depth)]
        self._random = random.Random(0)

    def turn(self) -> None:
        """Times one of each call, which leaves the depth as it was."""
        self._timed("Submit", lambda: self.rig.cage.submit(NOOP))
        self._timed("Status", self._random.choice(self._jobs).state)
        self.claim()

    def claim(self) -> None:
        job_id = self._redis.lindex(f"goldcage:mq:{QUEUE}", 0).decode()
        who = {"queue": QUEUE, "worker": "bench", "runtime": "none"}
        claim = self._timed("Claim", lambda: self.ledger.claims.claim(job_id, **who, lease=LEASE))
        if not isinstance(claim, Claim):
            raise Broken(f"a claim was refused as {claim}")

    def longest_command(self) -> float:
        """Returns the seconds of the slowest Redis command since this was last asked."""
        longest = max((entry["duration"] for entry in self._redis.slowlog_get(-1)), default=0)
        self._redis.slowlog_reset()
        return longest / 1e6

    def _timed(self, name: str, call: Callable[[], T]) -> T:
        began = time.perf_counter()
        value = call()
        self.times[name].append(time.perf_counter() - began)
        return value


def backlog(bench: Bench) -> Iterator[Row]:
    few, many = bench.size(1000, 50), bench.size(100_000, 500)
    turns, leases = bench.size(500, 20), bench.size(20_000, 200)
    with ExitStack() as stack:
        short, long = _Backlog(bench, stack, few), _Backlog(bench, stack, many)
        for _ in range(turns):
            short.turn()
            long.turn()
        for name in long.times:
            shallow, deep = (statistics.median(each.times[name]) for each in (short, long))
            yield Row(
                f"{name} with {few:,} and {many:,} queued",
                f"{ms(shallow)}, {ms(deep)}",
                deep / shallow,
                against="as long",
                must=at_most(1.5),
            )

        long.ledger.admin.overview()
        list(islice(long.ledger.admin.jobs(status=Status.QUEUED), 200))
        for _ in range(leases - turns):
            long.claim()
        yield _blocked(f"with {many:,} queued", long.longest_command())

        time.sleep(2 * LEASE)
        if (reaped := long.ledger.reaper.reap()["leases"]) != leases:
            raise Broken(f"{reaped} of {leases} expired leases were reaped")
        yield _blocked(f"as {leases:,} leases expire at once", long.longest_command())


def waiters(bench: Bench) -> Iterator[Row]:
    callers = bench.size(1000, 30)
    with bench.rig() as rig, ThreadPoolExecutor(callers) as threads:
        rig.redis.client.close()  # It would be counted.
        results = [threads.submit(rig.cage.run, NOOP, WAIT) for _ in range(callers)]
        with Ledger(Settings.load(redis_url=f"{rig.redis.url}?client_name=watcher")) as ledger:
            until(lambda: queued(ledger) == callers, "every caller to wait")
            connections = sum(not each["name"] for each in ledger.connection.redis.client_list())
        start_noop_worker(rig.fleet, bench.env)
        for result in results:
            succeeded(result.result())
    yield Row(f"Connections for {callers:,} callers waiting in one process", str(connections))


def _blocked(when: str, seconds: float) -> Row:
    figure = ms(seconds) if seconds else "under 1 ms"
    return Row(f"Longest Redis script {when}", figure, seconds * 1000, unit=" ms", must=at_most(50))
