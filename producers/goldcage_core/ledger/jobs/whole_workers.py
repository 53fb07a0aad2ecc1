"""Adds up the processes of a worker, each of which is a worker of its own to the ledger."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from goldcage_core.ledger.jobs.claims import WorkerInfo

_PROCESS = re.compile(r"(?<=-[0-9a-f]{4})\.\d+$")
"""A process's id is its worker's, and then a number."""
_COUNTS = ("slots", "busy", "warm", "sessions", "session_room")


def whole_workers(processes: Iterable[WorkerInfo]) -> list[WorkerInfo]:
    """Gives one entry for each `goldcage worker`. It is ready if any of its processes is."""
    workers: dict[str, list[WorkerInfo]] = {}
    for process in processes:
        workers.setdefault(_PROCESS.sub("", process.id), []).append(process)
    return [_added(name, parts) for name, parts in workers.items()]


def _added(name: str, parts: list[WorkerInfo]) -> WorkerInfo:
    fields: dict[str, Any] = {each: sum(getattr(part, each) for part in parts) for each in _COUNTS}
    fields["problem"] = next((part.problem for part in parts if part.problem), "")
    ready = Counter[tuple[tuple[str, Any], ...]]()
    for pool in (dict(pool) for part in parts for pool in part.pools):
        count = pool.pop("ready", 0)
        ready[tuple(sorted(pool.items()))] += count
    fields["pools"] = [dict(shape, ready=count) for shape, count in ready.items()]
    speaker = next((part for part in parts if part.state == "ready"), parts[0])
    return speaker.model_copy(update={"id": name, **fields})
