"""Turns the ledger's figures into the metrics that a group scales on. It calls nothing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from goldcage_core.contract.status import Status
from goldcage_core.ledger.jobs.admin import QueueStanding
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.whole_workers import whole_workers

CLEAR_SECONDS = 600.0
"""A backlog asks for the slots that would clear it in this time, which is about one boot."""
MEMORY_SECONDS = 600.0
FIRST_GUESS_SECONDS = 30.0
_RAN = (Status.SUCCEEDED, Status.FAILED, Status.TIMED_OUT, Status.OUT_OF_MEMORY)


@dataclass(frozen=True)
class Group:
    """An Auto Scaling group, as AWS last described it."""

    slots_per_host: int
    desired: int
    """Hosts in service, and those on their way."""
    in_service: dict[str, bool]
    """Whether each is protected, by instance id."""
    instances: frozenset[str]
    """In any state."""


def host_of(worker: WorkerInfo) -> str:
    """Returns a worker's instance id.

    A group's worker has an id of the form INSTANCE-PID-RANDOM.
    """
    return worker.id.rsplit("-", 2)[0]


def _working(queue: QueueStanding) -> int:
    """Running jobs, with each session as one only while it has a step."""
    return queue.running - queue.sessions + min(queue.steps, queue.sessions)


def _share_of_sessions(worker: WorkerInfo) -> float:
    return worker.sessions and worker.sessions / (worker.sessions + worker.session_room)


class Demand:
    """Works out one risk's scaling metrics.

    It learns how long a job takes, as slot-seconds spent over jobs finished.
    """

    def __init__(self) -> None:
        self._last: tuple[float, int] | None = None
        self._spent = self._finished = 0.0

    def metrics(
        self, now: float, queue: QueueStanding, workers: Sequence[WorkerInfo], group: Group | None
    ) -> dict[str, float]:
        self._learn(now, queue)
        ready = whole_workers(
            each for each in workers if each.queue == queue.risk and each.state == "ready"
        )
        figures = {
            "Queued": queue.queued,
            "Running": queue.running,
            "Slots": sum(worker.slots for worker in ready),
            "OldestWait": 0 if queue.paused else queue.oldest_wait,
        }
        if group is None:
            return figures
        job_seconds = (self._spent + FIRST_GUESS_SECONDS) / (self._finished + 1)
        backlog = 0 if queue.paused else queue.queued * min(1, job_seconds / CLEAR_SECONDS)
        elsewhere = sum(each.slots for each in ready if host_of(each) not in group.instances)
        hosts = max(0, _working(queue) + backlog - elsewhere) / group.slots_per_host
        # An idle session uses no slot, but it does use its host's room for sessions.
        ours = [each for each in ready if host_of(each) in group.instances]
        hosts = max(hosts, sum(map(_share_of_sessions, ours)))
        return figures | {
            # Target tracking multiplies this by the hosts in service. So it arrives at the same
            # size however often it looks while new hosts boot.
            "Load": 100 * hosts / max(1, len(group.in_service)),
            "HostsShort": max(0, math.ceil(hosts) - group.desired),
        }

    def _learn(self, now: float, queue: QueueStanding) -> None:
        total = sum(queue.totals.get(status, 0) for status in _RAN)
        then, before = self._last or (now, total)
        self._last = now, total
        running = _working(queue)
        if now - then > MEMORY_SECONDS or not (running or total > before):
            return  # An outage or an idle spell says nothing about jobs.
        kept = math.exp((then - now) / MEMORY_SECONDS)
        self._spent = self._spent * kept + running * (now - then)
        self._finished = self._finished * kept + max(0, total - before)


def surplus(group: Group, workers: Sequence[WorkerInfo]) -> list[str]:
    """Returns the least busy of the protected hosts, as many as keep the group from shrinking.

    Jobs spread over all hosts, so under steady traffic none would ever fall idle by itself.
    Hosts with sessions come last, as each of those would have to be moved.
    """
    protected = [host for host, is_protected in group.in_service.items() if is_protected]
    busy = {host_of(worker): (worker.sessions, worker.busy) for worker in whole_workers(workers)}
    protected.sort(key=lambda host: (busy.get(host, (0, 0)), host))
    return protected[: max(0, len(protected) - group.desired)]
