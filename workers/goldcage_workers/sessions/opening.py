"""An attempt at the job that opens a session, or resumes one."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from goldcage_core.contract.operation_jobs import naming_cause
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, QuotaExceeded, SnapshotDamaged, SnapshotNotFound
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.context import AttemptContext
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.plan import make_plan
from goldcage_workers.attempts.runner import AttemptRunner
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.open_ports import OpenPorts
from goldcage_workers.sessions.saver import save
from goldcage_workers.snapshots.store import Saved


class Opening(AttemptRunner):
    """An attempt that opens a session: a new one, a copy of a snapshot, or one that is paused.

    It runs nothing, and succeeds by holding a sandbox, which whoever ran it must then keep.
    """

    def __init__(
        self,
        context: AttemptContext,
        runtime_pool: RuntimePool,
        lease: Lease,
        expect: Callable[[LiveSession], None],
    ) -> None:
        super().__init__(context, runtime_pool, lease)
        self.session: LiveSession | None = None
        self._expect = expect
        self._saved: Saved | None = None
        self._hopeless: GoldcageError | None = None
        self._opened = False

    def adopt(self, session: LiveSession) -> None:
        """Brings the session into line with the ledger's answer, before its first step."""
        if self._saved and session.saver:
            session.saver.kept(self._saved)
        awaited = set(self._claim.adoptable.values())
        for key in set(session.stepper.carried) - awaited:
            session.noted.pop(key, None)
            session.stepper.drop(key, kill=True)

    def abandon(self, session: LiveSession) -> None:
        """Frees what was saved of a session that did not open."""
        if self._saved and session.saver:
            session.saver.store.abandon(self._saved)

    def _outcome(self) -> Outcome:
        outcome, error = super()._outcome(), self._hopeless
        return replace(outcome, file_errors=naming_cause(error)) if error else outcome

    def _run_in_a_sandbox(self) -> Outcome:
        try:
            return self._open()
        except (SnapshotDamaged, SnapshotNotFound, QuotaExceeded) as error:
            self._hopeless = error  # No other worker would do better.
            raise

    def _open(self) -> Outcome:
        spec, policy = self._read()
        plan = self._planned(make_plan(self._claim, spec, policy, self._runtime_pool))
        risk = self._runtime_pool.runtime.risk
        job, origin = self._claim.job, plan.snapshot
        asked = plan.spec if origin else spec
        grant = Grant(policy, asked, job.tenant, risk, plan.bases, self._age())
        if origin and origin.other_user:
            grant.extend_to("root")
        self._lease.check()
        parts = (
            self._runtime_pool,
            self._lease,
            plan,
            grant,
            Traffic(self.attempt_audit, self._lease),
            OpenPorts(self.attempt_audit, spec.profile),
        )
        session = self.session = self._retrying(LiveSession, *parts)
        self.stages.sandbox_ready(session.sandbox.warm)
        if origin:
            self.attempt_audit.restored(session.kept.memory_lost)
        if session.durable and not job.resumes:
            allowance = plan.decision.allowance
            self._saved = save(session, "durable", allowance, self.stages, self._context.on_save)
        self._begin(repeatable=True, limit=math.inf)
        # The first step may arrive before the answer to the finish does.
        self._expect(session)
        self._opened = True
        return Outcome(status=Status.SUCCEEDED, exit_code=0)

    def _age(self) -> float:
        record = self._claim.session
        if not (record and record.opened):
            return 0
        return (
            max(0, self._claim.job.attempts[-1].claimed - record.opened - record.paused_for) / 1000
        )

    def _session_facts(self) -> dict[str, Any]:
        if not (self._opened and (session := self.session)):
            error = self._hopeless
            return {"ends_session": error and (error.public_message or str(error))}
        facts: dict[str, Any] = {"lifetime": session.grant.lifetime}
        if self._saved:
            facts["saved"] = self._saved.record.id
        if session.plan.snapshot:
            facts |= {
                "memory_lost": session.kept.memory_lost,
                "running": [*session.stepper.carried],
            }
            if not self._claim.job.resumes:
                noted = session.noted.items()
                facts["copied"] = [{"key": key, **each.model_dump()} for key, each in noted]
        return facts
