"""Empties a worker that takes no more jobs: moves its sessions, waits, and stops what is left."""

import time
from collections.abc import Callable

from goldcage_core.ledger.records import Record
from goldcage_workers.attempts.lease import Lease, Leases
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.intake.slots import Slots
from goldcage_workers.sessions.registry import SessionRegistry
from goldcage_workers.settings import WorkerSettings

LAST_WORDS, GIVING_UP = 8.0, 2.0
"""Seconds that attempts get to record their endings after the grace, and then that they cannot."""
DRAINED = "its worker was shut down before it finished"


class Drain:
    """The stages of a worker's drain. Its caller keeps the time of the grace."""

    def __init__(
        self,
        options: WorkerSettings,
        slots: Slots,
        leases: Leases,
        sessions: SessionRegistry,
        stalls: Stalls,
    ) -> None:
        self._options, self._slots, self._leases = options, slots, leases
        self._sessions, self._stalls = sessions, stalls
        self._out_of_grace = False

    def move_sessions(self, *, short_of_time: bool = False) -> None:
        """If it is `short_of_time`, they go even without their step or their memory."""
        if self._options.move_sessions:
            self._sessions.move_all(short_of_time=short_of_time)

    def too_late_for(self, job: Record) -> bool:
        return self._out_of_grace and job.session not in self._sessions.on_their_way()

    def wait_until_idle(self, seconds: float) -> bool:
        """Waits until nothing runs, and says whether that came in time.

        A session counts until its sandbox is destroyed and the ledger has it back, or ended.
        """
        ends = time.monotonic() + seconds
        while not (
            self._slots.wait_until_empty(ends - time.monotonic()) and not self._leases.all()
        ):
            if time.monotonic() >= ends:
                return False
            time.sleep(0.02)
        return True

    def stop_attempts(self, why_sessions_end: str, hurried: Callable[[], bool]) -> None:
        """Ends what still runs, which costs no job a try, and delivers the endings.

        A result in hand is held through an outage of Redis or the store, unless `hurried`.
        A session that is being saved has the same time as a result.
        """
        self._out_of_grace = True
        self.move_sessions(short_of_time=True)
        ends = time.monotonic() + LAST_WORDS
        latest = ends + self._options.max_outage
        while time.monotonic() < min(ends, latest) and not hurried():
            in_hand = [lease for lease in self._leases.all() if lease.has_result]
            moving = self._sessions.on_their_way()
            with_them = [lease for lease in self._leases.all() if lease.claim.job.session in moving]
            self._stop_all_but([*in_hand, *with_them], why_sessions_end)
            if self.wait_until_idle(0.05):
                return
            if (in_hand or moving) and (self._leases.problem or self._stalls.problem):
                ends = time.monotonic() + LAST_WORDS
        self._stop_all_but([], why_sessions_end)
        self.wait_until_idle(GIVING_UP)

    def _stop_all_but(self, spared: list[Lease], why_sessions_end: str) -> None:
        """A step that is spared keeps its session, whose sandbox holds its files."""
        sessions = {lease.claim.job.session for lease in spared}
        for lease in self._leases.sessions():
            if not lease.stopped and lease.claim.job.session not in sessions:
                lease.excuse(why_sessions_end)
        for lease in self._leases.all():
            if not (lease.stopped or lease in spared or lease.claim.job.opens_session):
                lease.excuse(DRAINED)
