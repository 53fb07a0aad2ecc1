"""How a worker's sessions get their steps: by a queue and threads of their own."""

from collections.abc import Callable
from functools import partial

from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.queues import steps_queue
from goldcage_workers.attempts.lease import Leases
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.consumer import Broker, Slots
from goldcage_workers.runtimes.base import Runtime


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
