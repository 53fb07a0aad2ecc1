"""Carries the events that wait in Redis, such as refusals and deletions, to the audit log."""

import logging
import threading
from contextlib import suppress
from typing import Self

from goldcage_core.audit import AuditLog, LedgerEntry
from goldcage_core.contract.times import moment
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.audit_queue import Event

log = logging.getLogger(__name__)

EVERY = 1.0
LAST_ROUNDS, LAST_WAIT = 5, 2.0
"""How many loans it writes on its way out, and the seconds that its worker waits for that."""


class Courier:
    """Writes the ledger's events to one worker's log, on a thread of its own.

    An event leaves Redis only once it is written. So a worker that is killed in between loses
    none, and another writes it again with the same `serial`.
    """

    def __init__(self, ledger: Ledger, audit: AuditLog, worker_id: str) -> None:
        self._queue, self._audit, self._worker_id = ledger.audit, audit, worker_id
        self._loan: str | None = None
        self._written, self._whole = 0, False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="courier", daemon=True)

    def carry(self) -> bool:
        """Writes some events, and says whether there were any. Raises `GoldcageError`."""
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

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._thread.join(LAST_WAIT)

    def _run(self) -> None:
        while not self._closing.wait(EVERY):
            try:
                while self.carry() and not self._closing.is_set():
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
