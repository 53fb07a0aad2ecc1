"""The parts of the benchmark, by name.

Each part can run alone, and measures its own baselines. Their order is the table's.
"""

from collections.abc import Callable, Iterator

from benchmarks.bench import Bench
from benchmarks.parts import (
    costs,
    fleet,
    gateway,
    host,
    images,
    ledger,
    live,
    queue,
    scale,
    sessions,
    snapshots,
    speed,
    tenants,
    workloads,
)
from benchmarks.rows import Row

PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "latency": speed.latency,
    "throughput": speed.throughput,
    "workloads": workloads.workloads,
    "images": images.against_base,
    "pull": images.first_job,
    "queue": queue.rate,
    "host": host.host,
    "fleet": fleet.idle_workers,
    "ledger": ledger.redis_cpu,
    "cpu": costs.cpu_bound,
    "idle": costs.idle,
    "neighbour": costs.neighbour,
    "memory": queue.memory,
    "backlog": scale.backlog,
    "waiters": scale.waiters,
    "gateway": gateway.overhead,
    "crowd": gateway.crowd,
    "sessions": sessions.sessions,
    "snapshots": snapshots.snapshots,
    "live": live.live,
    "tenants": tenants.tenants,
}
