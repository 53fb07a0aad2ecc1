"""Keeps a worker's sessions from their opening until they end or leave it, a thread for each."""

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
from goldcage_workers.attempts.stalls import Stalls
from goldcage_workers.intake.slots import Slots
from goldcage_workers.sessions.leaving import Leaving
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.opening import Opening
from goldcage_workers.sessions.saver import OnSave
from goldcage_workers.settings import WorkerSettings

log = logging.getLogger(__name__)

LOOK_AT_POLICY = 1.0
PATIENCE = 2.0
"""Seconds spent telling the ledger of an end. Failing that, the lease's lapse tells it."""
LEFT_STATES = ("paused", "moved", "recovered")
"""What becomes of a session that outlives its time on this worker."""


class SessionRegistry:
    """A worker's live sessions, by id. It ends and destroys each when its time comes."""

    def __init__(
        self,
        ledger: Ledger,
        policy: PolicyFile,
        options: WorkerSettings,
        on_end: Callable[[str], None],
        on_save: OnSave,
        stalls: Stalls,
    ) -> None:
        self._ledger, self._policy, self._on_end = ledger, policy, on_end
        self._leaving = Leaving(ledger, policy, on_save, stalls, options.processors())
        self._live: dict[str, LiveSession] = {}
        self.turns = Slots(options.sessions + 1, lambda: bool(self._live))
        """One for each session, so that a step waits for no job and holds none back.

        The last is for processes, each of which keeps it only until it has a thread of its own.
        """

    def get(self, session_id: str) -> LiveSession | None:
        return self._live.get(session_id)

    def expect(self, session: LiveSession) -> None:
        self._live[session.id] = session
        self.turns.release(0)  # Wakes the steps' consumer.

    def move_all(self, *, short_of_time: bool = False) -> None:
        """Has each session that can be saved go on elsewhere, those that are yet to open too."""
        self._leaving.draining = True
        self._leaving.short_of_time |= short_of_time
        for session in list(self._live.values()):
            session.due.set()

    def on_their_way(self) -> set[str]:
        """Gives the ids of the sessions that may yet be saved in time."""
        sessions = list(self._live.values()) if self._leaving.draining else []
        return {
            each.id for each in sessions if each.saver and not (each.stays or each.over.is_set())
        }

    def keep(self, opening: Opening, lease_hold: ExitStack) -> None:
        """Takes over whatever the finished attempt holds, and its lease if the session opened."""
        if not (session := opening.session):
            return
        if opening.state != Status.SUCCEEDED:  # Another attempt may yet open it.
            opening.abandon(session)
            self._destroy(session)
            return
        facts = {"session": session.id, "sandbox": session.sandbox.id}
        if origin := session.plan.snapshot:
            facts |= {"snapshot": origin.id, "memory_lost": session.kept.memory_lost or ""}
        log.info("session opened", extra=facts)
        session.lease.used = session.used
        arguments = session, opening, lease_hold.pop_all()
        threading.Thread(target=self._attend, args=arguments, name="session", daemon=True).start()

    def _attend(self, session: LiveSession, opening: Opening, lease_hold: ExitStack) -> None:
        leaving = threading.Thread(
            target=self._leaving.attend, args=[session, opening.stages], name="leaving", daemon=True
        )
        with lease_hold:
            try:
                opening.adopt(session)
                session.handover.open()
                if session.saver:
                    leaving.start()
                while not session.over.wait(LOOK_AT_POLICY):
                    session.processes.trim()
                    session.ports.hold_to(policy := self._policy.current())
                    if session.left:
                        continue
                    if why := session.grant.withdrawn(policy) or session.why_over:
                        session.end(why)
            finally:
                if leaving.is_alive():  # The ledger must have its last word before this one.
                    session.kill()
                    leaving.join()
                with session.turn:
                    session.end("its sandbox died")
                    session.handover.settle(released=False)
                    session.processes.close()
                    # From here on heartbeats say less, so these are the ledger's last figures.
                    session.lease.used = Used
                    used = session.used()
                    state, reason = self._tell_ledger(session, used)
                    self._destroy(session)
            audit = opening.attempt_audit
            # What no step has reported of a session's traffic goes with it, in its notes.
            egress = [] if session.left_as else session.reached()
            with if_it_can_be_recorded():
                record = audit.session_left if state in LEFT_STATES else audit.session_ended
                record(state, reason, egress, used.usage())
            opening.stages.session_ended(state, used.usage())
        self._on_end(state)
        event = "session left" if state in LEFT_STATES else "session ended"
        log.info(event, extra={"session": session.id, "state": state, "reason": reason})

    def _tell_ledger(self, session: LiveSession, used: Used) -> tuple[str, str | None]:
        """Gives the state and the reason, which are the ledger's if it ended the session first."""
        if session.left_as:
            return session.left_as, None
        why, token = session.why_over or "", session.lease.claim.token
        try:
            record = self._ledger.sessions.lose(session.id, why, PATIENCE, used, token=token)
        except GoldcageError:
            return "recovered" if session.durable else "lost", why
        return ("recovered", why) if record.live else (record.state, record.why)

    def _destroy(self, session: LiveSession) -> None:
        try:
            session.destroy()
        except Exception:
            log.exception("a sandbox could not be destroyed", extra={"sandbox": session.sandbox.id})
        session.handover.settle(released=False)
        if self._live.get(session.id) is session:
            del self._live[session.id]
