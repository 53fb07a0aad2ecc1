"""An attempt at a step of a durable session, whose result waits until the session is saved."""

import logging
from dataclasses import replace
from typing import Any

from goldcage_core.contract.operations import Download, List, Read, SaveImage, Stat, Walk
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_core.patience import patience
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.lease import Stopped
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.saver import save
from goldcage_workers.sessions.step import Step
from goldcage_workers.snapshots.store import Saved

log = logging.getLogger(__name__)

READS = frozenset(each.name for each in (Read, List, Walk, Stat, Download, SaveImage))
"""The operations that leave a session as it was."""
STORE_PATIENCE = 300.0
"""Seconds that a result waits for a store that does not answer."""
GOES_BACK = "the session goes back to its last saved state"
UNRECORDED = "a step's result could not be recorded"


class DurableStep(Step):
    """A step whose effects are saved with its result, or else undone with its sandbox."""

    _saved: Saved | None = None
    _save_failed = False

    def _delivered(self, session: LiveSession) -> None:
        if self.carried or not self._changes:
            return
        if session.saver and self._saved and self.state and self.state.final:
            session.saver.kept(self._saved)
            return
        session.end(UNRECORDED)  # Its sandbox holds the effects of a step that nobody was told of.
        if session.saver and self._saved and not session.left:
            session.saver.store.abandon(self._saved)

    @property
    def _changes(self) -> bool:
        return self._began and self._claim.job.op not in READS

    def _outcome(self) -> Outcome:
        outcome, session = super()._outcome(), self._session
        if not (session and self._changes):
            return outcome
        if session.left or not session.why_over:
            self._try_to_save(session)
        if self._saved:
            return outcome
        error = f"{session.why_over}; {GOES_BACK}"
        if outcome.status in (Status.SUCCEEDED, Status.FAILED):
            outcome = Outcome(status=Status.LOST)
        return replace(outcome, error=error, variables_lost=False)

    def _try_to_save(self, session: LiveSession) -> None:
        allowance = self._context.policy.current().allowance(self._claim.job.tenant)
        try:
            # A cancel must not end this wait: what the step did until then has to be saved too.
            with patience(STORE_PATIENCE, session.lease.check, self._waiting):
                self._saved = save(
                    session, "durable", allowance, self.stages, self._context.on_save
                )
        except Stopped:
            pass
        except Exception as error:
            foreseen = isinstance(error, GoldcageError)
            facts = {"session": session.id, "cause": str(error)}
            log.warning("a session could not be saved", extra=facts, exc_info=not foreseen)
            self._save_failed = not session.why_over
            cause = "see its worker's log"
            if isinstance(error, GoldcageError):
                cause = error.public_message or str(error)
            session.end(f"it could not be saved ({cause})")

    def _session_facts(self) -> dict[str, Any]:
        if self._session and self._saved:
            token = self._session.lease.claim.token
            return {"saved": self._saved.record.id, "session_token": token}
        return super()._session_facts() | {"again": not self._save_failed}
