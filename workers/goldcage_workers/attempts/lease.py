"""Keeps a worker's leases, and stops an attempt that loses its own or is cancelled."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, Protocol

from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.claims import WorkerInfo
from goldcage_core.ledger.jobs.heartbeat import Answer, Heartbeat
from goldcage_core.ledger.records import Used
from goldcage_core.ledger.redis.listener import Listener

log = logging.getLogger(__name__)

RETRY = 0.25
AT_LEAST_EVERY = 2.5
"""Seconds between heartbeats under a long lease, as they also hand out duties and test waits."""
MANY = 16
"""Workers among which an idle one leaves out every other heartbeat. Among fewer, a turn on duty
would be vacant for too long."""
UNRENEWED = "its worker could not renew its lease"

PauseCause = Literal["idle", "deadline"]
_PAUSES: dict[str, PauseCause] = {"pause": "idle", "deadline": "deadline"}


class Stopped(Exception):
    """The attempt was stopped from outside before its action began."""


class Guarded(Protocol):
    """What a lease needs of a sandbox."""

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None: ...
    def kill(self) -> None: ...


class Lease:
    """One attempt's hold on its job, and through it the life of its sandbox.

    A lease that has lapsed is only in doubt: Redis may be away, and then it is still ours. Until
    Redis says, a sandbox with a network is suspended. One without can harm nobody, and runs on.
    After `max_outage` seconds of doubt, the lease is abandoned and its sandbox killed.

    The lease of the job that opens or resumes a session goes on as the session's.
    """

    def __init__(
        self, claim: Claim, ends: float, max_outage: float = 0, hurry: Callable[[], object] = bool
    ) -> None:
        self.claim = claim
        self.stopped: tuple[Status, str | None] | None = None
        self.excused = False
        """Whether it was stopped for a reason that is not the job's."""
        self.has_result = False
        """Whether its action has ended by itself, so that only the result is left to deliver."""
        self.used: Callable[[], Used] = Used
        """Gives the running totals that each heartbeat reports."""
        self.in_use: Callable[[], bool] = bool
        """Tells each heartbeat whether its session has been in use since the one before."""
        self.pause_for: PauseCause | None = None
        """Why its session is due to be paused, if the last heartbeat found that it is."""
        self.on_pause_due: Callable[[], object] = bool
        self.hurry = hurry
        """Brings the next heartbeat forward."""
        self._ends, self._max_outage = ends, max_outage
        self._limit, self._limits_set = math.inf, 0
        self._abandoned = False
        self._sandbox: Guarded | None = None
        self._networked_since: float | None = None
        self._held: tuple[float, float] | None = None
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)

    @property
    def abandoned(self) -> bool:
        """Whether it was too long in doubt. A late renewal cannot bring back its sandbox."""
        return self._abandoned or time.monotonic() >= self._ends + self._max_outage

    @property
    def overran(self) -> bool:
        """Whether it was the action's own limit, not the lease, that killed the sandbox."""
        return self._kill_at() == self._limit <= time.monotonic()

    def check(self) -> None:
        if self.abandoned:
            self.stop(Status.LOST, UNRENEWED)
        if self.stopped:
            raise Stopped

    def wait_until_held(self) -> bool:
        """Waits while the lease is in doubt, and says whether the job is still this attempt's."""
        with self._lock:
            while not (self.stopped or self.abandoned):
                if (late := time.monotonic() - self._ends) < 0:
                    return True
                self._changed.wait(self._max_outage - late)
            return False

    def guard(self, sandbox: Guarded | None, *, networked: bool = False) -> None:
        """Ties the sandbox's life to the lease. None lets it go."""
        with self._lock:
            self._sandbox, self._held = sandbox, None
            self._networked_since = time.monotonic() if networked else None
            self._hold()

    def limit(self, seconds: float) -> None:
        """Has the sandbox die after running for `seconds`, however often the lease is renewed."""
        with self._lock:
            self._limit = min(time.monotonic(), self._suspend_at()) + seconds
            self._limits_set += 1
            self._hold()

    @contextmanager
    def untimed(self) -> Iterator[None]:
        """Has the `limit` stand still for the block, in which no action can be stopped."""
        with self._lock:
            left, was = self._limit - time.monotonic(), self._limits_set
            if stands := 0 < left < math.inf:
                self._limit = math.inf
                self._hold()
        try:
            yield
        finally:
            with self._lock:
                if stands and self._limits_set == was:
                    self.limit(left)

    def renew(self, ends: float) -> None:
        with self._lock:
            self._abandoned |= self._sandbox is not None and self.abandoned
            # An answer that was long on its way may renew it to a time that has passed already.
            if ends <= max(self._ends, now := time.monotonic()):
                return
            if not self.overran:
                self._limit += max(0, now - self._suspend_at())
            self._ends = ends
            self._hold()
            self._changed.notify_all()

    def stop(self, ending: Status, reason: str | None = None) -> None:
        with self._lock:
            self.stopped = self.stopped or (ending, reason)
            if self._sandbox:
                self._sandbox.kill()
            self._changed.notify_all()

    def excuse(self, reason: str) -> None:
        """Stops the attempt for a reason of the fleet's own, which costs the job no try."""
        with self._lock:
            self.excused |= not self.stopped
            self.stop(Status.LOST, reason)

    def _suspend_at(self) -> float:
        return math.inf if self._networked_since is None else max(self._ends, self._networked_since)

    def _kill_at(self) -> float:
        # Time spent suspended does not count toward the limit.
        limit = self._limit if self._limit <= self._suspend_at() else math.inf
        return min(limit, self._ends + self._max_outage)

    def _hold(self) -> None:
        if self._sandbox and (held := (self._kill_at(), self._suspend_at())) != self._held:
            self._sandbox.hold_until(*held)
            self._held = held


class Leases:
    """A worker's leases. One heartbeat renews them all, and tells the ledger how the worker is."""

    def __init__(
        self,
        ledger: Ledger,
        worker_id: str,
        seconds: float,
        describe: Callable[[], WorkerInfo],
        max_outage: float = 0,
    ) -> None:
        self.seconds, self._max_outage = seconds, max_outage
        self._interval = min(seconds / 4, AT_LEAST_EVERY)
        self.problem: str | None = None
        self.fit: Callable[[], bool] = lambda: True
        """Says whether the fleet's duties may be left to this worker."""
        self.on_answer: Callable[[WorkerInfo, Answer], object] = lambda *_: None
        self._ledger, self._describe = ledger, describe
        self._heartbeat = Heartbeat(ledger.connection, ledger.messages)
        self._leases: dict[str, Lease] = {}
        self._due = threading.Event()
        self._closed = self._among_many = False
        self._idle_as: WorkerInfo | None = None
        # A cancel is published to the worker, which then beats at once and so learns of it.
        self._listener = Listener(ledger.connection, worker_id, sparing=True)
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
        lease = Lease(claim, since + self.seconds, self._max_outage, self.hurry)
        self._leases[claim.token] = lease
        waited_for_redis = time.monotonic() - since > self.seconds / 4
        # A session is lost with its worker, which may have left out its last heartbeat.
        if waited_for_redis or (self._among_many and claim.job.opens_session):
            self.hurry()
        # Its own, as a session or a carried job may come back before its last lease here is gone.
        inbox, job = Inbox(self._due.set), claim.job
        names = {job.id, job.session or job.id} if job.opens_session else {job.id}
        for name in names:
            self._listener.add(name, inbox)
        try:
            yield lease
        finally:
            for name in names:
                self._listener.remove(name, inbox)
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
        used = {lease.claim.token: lease.used() for lease in leases}
        in_use = [lease.claim.token for lease in leases if lease.in_use()]
        info = self._describe()
        answer = self._heartbeat.beat(
            info, claims, lease=self.seconds, used=used, in_use=in_use, fit=self.fit()
        )
        for lease in leases:
            verdict = answer.verdicts[lease.claim.token]
            if verdict == "stale":
                lease.stop(Status.LOST, UNRENEWED)
                continue
            lease.renew(sent + self.seconds)
            if verdict == "cancelled":
                lease.stop(Status.CANCELLED)
            lease.pause_for = _PAUSES.get(verdict)
            if lease.pause_for:
                lease.on_pause_due()
        self._among_many = answer.workers >= MANY
        self._idle_as = info if self._among_many and not (leases or answer.on_duty) else None
        self.on_answer(info, answer)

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
            hurried = self._due.wait(RETRY if self.problem else self._interval)
            if hurried:
                self._due.clear()
            if self._closed:
                return
            try:
                idle_as, self._idle_as = self._idle_as, None
                if idle_as and not (hurried or self._leases) and idle_as == self._describe():
                    continue
                self.beat()
                if self.problem:
                    log.info("leases renewed again")
                self.problem = None
            except Exception as error:  # Nothing may end this thread: leases hang on it.
                if not self.problem:
                    log.warning("cannot renew leases", extra={"cause": str(error)})
                self.problem = str(error)
