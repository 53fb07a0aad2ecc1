"""A worker's part in the fleet's duties, which its heartbeat hands to a few workers at a time."""

import threading
from collections.abc import Callable
from functools import partial

from goldcage_core.audit import AuditLog
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.content.archiver import Archiver
from goldcage_core.ledger.jobs.aside import recall_fitting
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.heartbeat import Answer
from goldcage_core.ledger.jobs.reaper import Reaper
from goldcage_workers.attempts.courier import Courier

LAST_WAIT = 2.0
"""Seconds that a worker waits, on its way out, for the last events to be written."""


class Duties:
    """Reaps, archives, sweeps and carries events to the audit log, while the worker is on duty."""

    def __init__(self, ledger: Ledger, audit: AuditLog, worker_id: str, *, sweeps: bool) -> None:
        self._ledger, self._sweeps = ledger, sweeps
        self._reaper = Reaper(ledger.connection, worker_id)
        self._archiver = Archiver(ledger.connection)
        self._courier = Courier(ledger, audit, worker_id)
        self._lock = threading.Lock()
        self._stop: threading.Event | None = None
        self._carrying: threading.Thread | None = None
        self._closed = self._recall_due = False

    def sound(self) -> bool:
        """Says whether its duties went well when they were last done."""
        return not (self._reaper.problem or self._archiver.problem or self._ledger.sweeper.problem)

    def follow(self, worker: WorkerInfo, answer: Answer) -> None:
        """Acts on the answer to a heartbeat. It does not block."""
        self._be_on_duty(answer.on_duty)
        if (answer.new_to_ledger or self._recall_due) and worker.queues:
            self._recall_due = False
            _start(partial(self._recall, worker))

    def close(self) -> None:
        self._be_on_duty(True)  # Its own leaving may make events, and no worker may be left.
        self._closed = True
        self._be_on_duty(False)
        if self._carrying:
            self._carrying.join(LAST_WAIT)

    def _be_on_duty(self, on_duty: bool) -> None:
        with self._lock:
            if self._stop and not on_duty:
                self._stop.set()
                self._stop = None
            elif on_duty and not (self._stop or self._closed):
                stop = threading.Event()
                try:
                    self._begin(stop)
                except RuntimeError:  # There are no more threads, so its turn must lapse.
                    stop.set()
                else:
                    self._stop = stop

    def _begin(self, stop: threading.Event) -> None:
        _start(partial(self._reaper.run, stop))
        _start(partial(self._archiver.run, stop))
        self._carrying = _start(partial(self._courier.run, stop))
        if self._sweeps:
            _start(partial(self._ledger.sweeper.stand_in, stop))

    def _recall(self, worker: WorkerInfo) -> None:
        """Calls back the jobs that were too large for every worker but this one."""
        try:
            recall_fitting(self._ledger.connection, worker.queues, worker.most_memory_mb or 0)
        except GoldcageError:
            self._recall_due = True


def _start(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="duties", daemon=True)
    thread.start()
    return thread
