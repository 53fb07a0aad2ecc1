"""Keeps a worker's sessions from their opening to their end, a thread for each."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack

from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger import Ledger
from goldcage_core.ledger.records import Used
from goldcage_core.policy import PolicyFile
from goldcage_workers.attempts.audit import if_it_can_be_recorded
from goldcage_workers.intake.consumer import Slots
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.opening import Opening

log = logging.getLogger(__name__)

LOOK_AT_POLICY = 1.0
PATIENCE = 2.0
"""Seconds spent telling the ledger of an end. Failing that, the lease's lapse tells it."""


class SessionRegistry:
    """A worker's live sessions, by id. It ends and destroys each when its time comes."""

    def __init__(
        self, ledger: Ledger, policy: PolicyFile, most: int, on_end: Callable[[str], None]
    ) -> None:
        self._ledger, self._policy, self._on_end = ledger, policy, on_end
        self._live: dict[str, LiveSession] = {}
        self.turns = Slots(most + 1, lambda: bool(self._live))
        """One for each session, so that a step waits for no job and holds none back.

        The last is for processes, each of which keeps it only until it has a thread of its own.
        """

    def get(self, session_id: str) -> LiveSession | None:
        return self._live.get(session_id)

    def expect(self, session: LiveSession) -> None:
        self._live[session.id] = session
        self.turns.release(0)  # Wakes the steps' consumer.

    def keep(self, opening: Opening, lease_hold: ExitStack) -> None:
        """Takes over whatever the finished attempt holds, and its lease if the session opened."""
        if not (session := opening.session):
            return
        if opening.state != Status.SUCCEEDED:  # Another attempt may yet open it.
            self._destroy(session)
            return
        log.info("session opened", extra={"session": session.id, "sandbox": session.sandbox.id})
        session.lease.used = session.used
        arguments = session, opening, lease_hold.pop_all()
        threading.Thread(target=self._attend, args=arguments, name="session", daemon=True).start()

    def _attend(self, session: LiveSession, opening: Opening, lease_hold: ExitStack) -> None:
        with lease_hold:
            try:
                while not session.over.wait(LOOK_AT_POLICY):
                    session.processes.trim()
                    session.ports.hold_to(policy := self._policy.current())
                    if why := session.grant.withdrawn(policy) or session.why_over:
                        session.end(why)
            finally:
                with session.turn:
                    session.end("its sandbox died")
                    session.processes.close()
                    # From here on heartbeats say less, so these are the ledger's last figures.
                    session.lease.used = Used
                    used = session.used()
                    state, reason = self._tell_ledger(session, used)
                    self._destroy(session)
            with if_it_can_be_recorded():
                opening.attempt_audit.session_ended(state, reason, session.reached(), used.usage())
            opening.stages.session_ended(state, used.usage())
        self._on_end(state)
        log.info("session ended", extra={"session": session.id, "state": state, "reason": reason})

    def _tell_ledger(self, session: LiveSession, used: Used) -> tuple[str, str | None]:
        """Gives the state and the reason, which are the ledger's if it ended the session first."""
        why = session.why_over or ""
        try:
            record = self._ledger.sessions.lose(session.id, why, PATIENCE, used)
        except GoldcageError:
            return "lost", why
        return record.state, record.why

    def _destroy(self, session: LiveSession) -> None:
        try:
            session.destroy()
        except Exception:
            log.exception("a sandbox could not be destroyed", extra={"sandbox": session.sandbox.id})
        if self._live.get(session.id) is session:
            del self._live[session.id]
