"""Routes for operators: how the fleet stands, how it has stood, and pausing a queue."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from goldcage_core.contract.status import Risk
from goldcage_core.contract.times import moment
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.admin import QueueStanding
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.history import SPANS, History, Reading, Span
from goldcage_core.ledger.jobs.queues import no_pool
from goldcage_core.ledger.jobs.whole_workers import whole_workers
from goldcage_servers.gateway.deps import Fleet, Operator

router = APIRouter(prefix="/v1", tags=["fleet"])


class Queue(BaseModel):
    """How one risk's queue stands."""

    risk: Risk
    paused: bool
    queued: int = Field(description="Jobs that are due and not running.")
    delayed: int
    running: int = Field(description="Jobs that run, and open sessions.")
    sessions: int
    oldest_wait: float = Field(description="Seconds.")
    finished: int = Field(description="Final results since Redis was empty.")
    problem: str | None


class WarmPool(BaseModel):
    """A worker's sandboxes of one shape that are started and waiting."""

    runtime: str
    image: str
    memory_mb: int
    cpus: float
    disk_mb: int
    ready: int


class Worker(BaseModel):
    """How one worker stands."""

    id: str
    risk: Risk
    runtime: str
    state: str = Field(description="`ready`, `draining` or `broken`.")
    problem: str | None
    slots: int
    busy: int
    sessions: int
    warm: int
    pools: list[WarmPool]
    images: list[str]


class FleetStanding(BaseModel):
    """How the queues and the workers stand."""

    queues: list[Queue]
    workers: list[Worker]
    dead_letters: int


class Period(Reading):
    """One risk over the `seconds` that end `at`.

    `queued`, `running` and `oldest_wait` are the highest that were sampled. `p50` and `p95` are
    seconds from falling due to the final result, to within a tenth.
    """

    at: datetime
    seconds: float


class FleetHistory(BaseModel):
    """Each risk's periods over a span."""

    now: datetime
    seconds: int = Field(description="The length of the span.")
    step: int = Field(description="The usual length of a period.")
    risks: dict[Risk, list[Period]]


class Pause(BaseModel):
    """Whether a queue is paused."""

    risk: Risk
    paused: bool


@router.get("/fleet")
async def get_fleet(_: Operator, gateway: Fleet) -> FleetStanding:
    """Gives each risk's queue, and the workers. For operators."""
    return await gateway.call(_standing, gateway.ledger)


@router.get("/fleet/history")
async def get_fleet_history(_: Operator, gateway: Fleet, span: Span = "10m") -> FleetHistory:
    """Gives depth, oldest wait, throughput and latency over time, oldest first. For operators."""
    return await gateway.call(_history, History(gateway.ledger.connection), span)


@router.post("/queues/{risk}/pause")
async def pause_queue(risk: Risk, _: Operator, gateway: Fleet) -> Pause:
    """Pauses a queue. Running jobs go on, and new ones are accepted. For operators."""
    await gateway.call(gateway.ledger.admin.pause, risk)
    return Pause(risk=risk, paused=True)


@router.post("/queues/{risk}/resume")
async def resume_queue(risk: Risk, _: Operator, gateway: Fleet) -> Pause:
    """Lets a paused queue start its jobs again. For operators."""
    await gateway.call(gateway.ledger.admin.pause, risk, paused=False)
    return Pause(risk=risk, paused=False)


def _standing(ledger: Ledger) -> FleetStanding:
    overview = ledger.admin.overview()
    workers = list(map(_worker, whole_workers(ledger.admin.workers())))
    served = {worker.risk for worker in workers if worker.state == "ready"}
    return FleetStanding(
        queues=[_queue(each, each.risk in served) for each in overview.queues],
        workers=workers,
        dead_letters=overview.dead_letters,
    )


def _queue(queue: QueueStanding, served: bool) -> Queue:
    problem = no_pool(queue.risk) if queue.queued and not served else None
    return Queue(**queue.model_dump(), finished=sum(queue.totals.values()), problem=problem)


def _worker(info: WorkerInfo) -> Worker:
    renamed = {"risk": info.queue, "problem": info.problem or None}
    return Worker.model_validate(info.model_dump() | renamed)


def _history(history: History, span: Span) -> FleetHistory:
    history.sample()  # With no worker and no control, nobody else does.
    (step, kept), points = SPANS[span], history.points(span)
    risks: dict[Risk, list[Period]] = {risk: [] for risk in Risk}
    for point in points:
        for risk, reading in point.risks.items():
            risks[risk].append(Period(at=moment(point.at), seconds=point.seconds, **vars(reading)))
    return FleetHistory(now=moment(history.now()), seconds=step * kept, step=step, risks=risks)
