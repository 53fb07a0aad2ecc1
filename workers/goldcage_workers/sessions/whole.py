"""The steps that save a whole session: a snapshot, and a pause."""

from typing import Any

from goldcage_core.contract.operation_jobs import naming_cause
from goldcage_core.contract.operations import FileOperation, Pause, TakeSnapshot
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.policy.tenants import Allowance
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.plan import Plan
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.saver import save
from goldcage_workers.sessions.step import Step

OPS = (TakeSnapshot.name, Pause.name)
NO_STORE = "its worker has no store to save it in; ask the operator to set GOLDCAGE_STORE"


class SavingStep(Step):
    """An attempt at a snapshot or a pause. One that fails leaves the session as it was."""

    _pausing: dict[str, Any] | None = None

    def _delivered(self, session: LiveSession) -> None:
        if session.left and self._began:
            session.has_left("paused", released=self.state == Status.SUCCEEDED)

    def _work(
        self, session: LiveSession, plan: Plan, operation: FileOperation[Any] | None
    ) -> Outcome:
        if not session.saver:
            raise InvalidAction(NO_STORE)
        self.beginning()
        try:
            if isinstance(operation, TakeSnapshot):
                return self._snapshot(session, operation, plan.decision.allowance)
            return self._pause(session, plan.decision.allowance)
        except GoldcageError as error:
            # If the session's end is the cause, this step ends as any other then would.
            if (why := session.why_over) and not session.left:
                raise GoldcageError(why) from None
            said = error.public_message or str(error)
            return Outcome(status=Status.FAILED, error=said, file_errors=naming_cause(error))

    def _snapshot(self, session: LiveSession, asked: TakeSnapshot, allowance: Allowance) -> Outcome:
        assert session.saver
        store = session.saver.store
        saved = save(session, "snapshot", allowance, self.stages, self._context.on_save)
        try:
            fence = self._claim.job.id, self._claim.token
            record = store.commit(saved, name=asked.called, keep=asked.keep, fence=fence)
        except BaseException:
            store.abandon(saved)
            raise
        session.saver.kept(saved)
        session.last_snapshot = record.id
        self.attempt_audit.saved(record.id)
        self.ended()
        return Outcome(status=Status.SUCCEEDED, exit_code=0, value=record.info().model_dump_json())

    def _pause(self, session: LiveSession, allowance: Allowance) -> Outcome:
        saved = save(session, "pause", allowance, self.stages, self._context.on_save)
        session.handover.gather(besides=1)
        self._pausing = {
            "saved": saved.record.id,
            "pauses": True,
            "session_token": session.lease.claim.token,
            "session_used": session.used(),
        }
        self.ended()
        return Outcome(status=Status.SUCCEEDED, exit_code=0)

    def _session_facts(self) -> dict[str, Any]:
        return self._pausing or super()._session_facts()
