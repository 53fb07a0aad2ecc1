"""Carries the events that wait in Redis, such as refusals and deletions, to the audit log."""

import logging
import threading
from contextlib import suppress

from goldcage_core.audit import AuditLog, LedgerEntry
from goldcage_core.contract.times import moment
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.audit_queue import Event

log = logging.getLogger(__name__)

EVERY = 1.0
LAST_ROUNDS = 5
"""How many loans it writes on its way out."""


class Courier:
    """Writes the ledger's events to one worker's log.

    An event leaves Redis only once it is written. So a worker that is killed in between loses
    none, and another writes it again with the same `serial`.
    """

    def __init__(self, ledger: Ledger, audit: AuditLog, worker_id: str) -> None:
        self._queue, self._audit, self._worker_id = ledger.audit, audit, worker_id
        self._loan: str | None = None
        self._written, self._whole = 0, False
        self._lock = threading.Lock()

    def carry(self) -> bool:
        """Writes some events, and says whether there were any. Raises `GoldcageError`."""
        self._audit.check()  # Asking renews the loan, which would keep it from every other worker.
        loan = self._queue.take(self._worker_id, self._loan if self._whole else None)
        if not loan:
            return False
        if loan.number != self._loan:
            self._loan, self._written, self._whole = loan.number, 0, False
        for event in loan.events[self._written :]:
            self._audit.record(_entry(event))
            self._written += 1
        self._whole = True
        return True

    def run(self, stop: threading.Event) -> None:
        with self._lock:  # An earlier turn's thread may still be settling its loan.
            while not stop.wait(EVERY):
                try:
                    while self.carry() and not stop.is_set():
                        pass
                except GoldcageError:  # The heartbeat and the log each report their own trouble.
                    pass
                except Exception:
                    log.exception("events could not be carried to the audit log")
            with suppress(GoldcageError):
                if all(self.carry() for _ in range(LAST_ROUNDS)):
                    self._queue.take(self._worker_id, self._loan, leaving=True)


def _entry(event: Event) -> LedgerEntry:
    usage = event.used and event.used.usage()
    return LedgerEntry.model_validate(vars(event) | {"at": moment(event.at), "usage": usage})
