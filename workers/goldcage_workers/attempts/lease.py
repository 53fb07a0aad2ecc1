"""Keeps a worker's leases, and stops an attempt that loses its own or is cancelled."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claims import Claim, WorkerInfo
from goldcage_core.ledger.redis.listener import Listener

log = logging.getLogger(__name__)

RETRY = 0.25
UNRENEWED = "its worker could not renew its lease"


class Stopped(Exception):
    """The attempt was stopped from outside before its action began."""


class Guarded(Protocol):
    """What a lease needs of a sandbox."""

    def hold_until(self, deadline: float) -> None: ...
    def kill(self) -> None: ...


class Lease:
    """One attempt's hold on its job, and through it the life of its sandbox.

    The lease of the job that opens a session goes on as the session's.
    """

    def __init__(self, claim: Claim, ends: float) -> None:
        self.claim = claim
        self.stopped: tuple[Status, str | None] | None = None
        self._ends = ends
        self._limit = math.inf
        self._ran_out = False
        self._sandbox: Guarded | None = None
        self._held_until: float | None = None
        self._lock = threading.Lock()

    @property
    def lapsed(self) -> bool:
        """Whether it ran out. A late renewal cannot bring back the sandbox that died of that."""
        return self._ran_out or time.monotonic() >= self._ends

    @property
    def overran(self) -> bool:
        """Whether it was the action's own limit, not the lease, that ran out."""
        return self._limit <= min(self._ends, time.monotonic())

    def check(self) -> None:
        if self.lapsed:
            self.stop(Status.LOST, UNRENEWED)
        if self.stopped:
            raise Stopped

    def guard(self, sandbox: Guarded | None) -> None:
        """Ties the sandbox's life to the lease. None lets it go."""
        with self._lock:
            self._sandbox, self._held_until = sandbox, None
            self._hold()

    def limit(self, seconds: float) -> None:
        """Has the sandbox die after `seconds`, however often the lease is renewed."""
        with self._lock:
            self._limit = time.monotonic() + seconds
            self._hold()

    def renew(self, ends: float) -> None:
        with self._lock:
            self._ran_out |= self._sandbox is not None and self.lapsed
            self._ends = max(self._ends, ends)
            self._hold()

    def stop(self, ending: Status, reason: str | None = None) -> None:
        with self._lock:
            self.stopped = self.stopped or (ending, reason)
            if self._sandbox:
                self._sandbox.kill()

    def _hold(self) -> None:
        if self._sandbox and (until := min(self._ends, self._limit)) != self._held_until:
            self._sandbox.hold_until(until)
            self._held_until = until


class Leases:
    """A worker's leases. One heartbeat renews them all, and tells the ledger how the worker is."""

    def __init__(
        self, ledger: Ledger, worker_id: str, seconds: float, describe: Callable[[], WorkerInfo]
    ) -> None:
        self.seconds = seconds
        self.problem: str | None = None
        self._ledger, self._describe = ledger, describe
        self._leases: dict[str, Lease] = {}
        self._due = threading.Event()
        self._closed = False
        # A cancel is published to the worker, which then beats at once and so learns of it.
        self._listener = Listener(ledger.connection, worker_id)
        self._inbox = Inbox(self._due.set)
        self._thread = threading.Thread(target=self._run, name="leases", daemon=True)

    def start(self) -> None:
        self.beat()
        self._thread.start()

    def hurry(self) -> None:
        self._due.set()

    @contextmanager
    def hold(self, claim: Claim, since: float) -> Iterator[Lease]:
        """Keeps the claim's lease renewed for the length of the block.

        `since` is from before the claim was sent, so we give up no later than Redis does.
        """
        lease = self._leases[claim.token] = Lease(claim, since + self.seconds)
        self._listener.add(claim.job.id, self._inbox)
        try:
            yield lease
        finally:
            self._listener.remove(claim.job.id, self._inbox)
            del self._leases[claim.token]

    def all(self) -> list[Lease]:
        return list(self._leases.values())

    def jobs(self) -> list[Lease]:
        """Lists the leases of jobs that have a sandbox to themselves."""
        return [lease for lease in self.all() if not lease.claim.job.session]

    def sessions(self) -> list[Lease]:
        """Lists the leases of sessions, open or opening."""
        return [lease for lease in self.all() if lease.claim.job.opens_session]

    def beat(self) -> None:
        leases, sent = self.all(), time.monotonic()
        claims = {lease.claim.token: lease.claim.job.id for lease in leases}
        verdicts = self._ledger.claims.heartbeat(self._describe(), claims, lease=self.seconds)
        for lease in leases:
            verdict = verdicts[lease.claim.token]
            if verdict == "stale":
                lease.stop(Status.LOST, UNRENEWED)
                continue
            lease.renew(sent + self.seconds)
            if verdict == "cancelled":
                lease.stop(Status.CANCELLED)

    def close(self) -> None:
        self._closed = True
        self._due.set()
        if self._thread.is_alive():
            self._thread.join(2)
        self._listener.close()
        with suppress(GoldcageError):
            self._ledger.claims.leave(self._describe())

    def _run(self) -> None:
        while True:
            self._due.wait(RETRY if self.problem else self.seconds / 4)
            self._due.clear()
            self._inbox.take()
            if self._closed:
                return
            try:
                self.beat()
                self.problem = None
            except Exception as error:  # Nothing may end this thread: leases hang on it.
                if not self.problem:
                    log.warning("cannot renew leases", extra={"cause": str(error)})
                self.problem = str(error)
