"""How a worker's sessions get their steps and processes: by a queue and threads of their own."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.queues import steps_queue
from goldcage_core.ledger.records import Record
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_workers.attempts.context import AttemptContext
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.attempts.live_log import LogSender
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.consumer import Broker
from goldcage_workers.intake.slots import Slots
from goldcage_workers.runtimes.base import Runtime
from goldcage_workers.sessions import whole
from goldcage_workers.sessions.durable import DurableStep
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.step import Step


def step_kind(job: Record, session: LiveSession | None) -> type[Step]:
    if job.op in whole.OPS:
        return whole.SavingStep
    return DurableStep if session and session.durable else Step


def steps_broker(
    ledger: Ledger,
    leases: Leases,
    turns: Slots,
    *,
    worker_id: str,
    runtime: Runtime,
    take: Callable[[Admission, str, str], None],
) -> Broker:
    """Makes the broker for a worker's own queue of steps.

    It needs no room, as a step's sandbox is there already, and it goes on through a drain.
    """
    admission = Admission(
        ledger,
        leases,
        turns,
        worker_id=worker_id,
        room=lambda *_: None,
        runtime_of=lambda _: runtime.name,
    )
    broker = Broker(ledger, turns, worker_id, admit=admission.admit)
    broker.listen(steps_queue(runtime.risk, worker_id), partial(take, admission))
    return broker


class ProcessThreads:
    """Gives each process a thread. They share connections and a sender of logs that no step uses.

    So however many there are, no step or heartbeat waits for one.
    """

    def __init__(self, connection: RedisConnection, context: AttemptContext) -> None:
        self._connection = connection
        self.context = replace(context, logs=LogSender())

    def start(self, lease: Lease, attempt: Callable[[], None]) -> None:
        lease.claim = lease.claim.through(self._connection)
        # The claim has just reached Redis, so silence is an outage, and not a wrong address.
        self._connection.reached = True
        try:
            threading.Thread(target=attempt, name="process", daemon=True).start()
        except RuntimeError:
            lease.excuse("its worker could not start a thread for it")
            attempt()
