"""What an attempt at a step and one at a process have in common."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from goldcage_core.contract.operations import FileOperation, Start
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.patience import patience
from goldcage_workers.agent_link.carrying import Carried
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.attempts.audit import if_it_can_be_recorded
from goldcage_workers.attempts.context import ONCE_BEGUN, AttemptContext, no_slot
from goldcage_workers.attempts.lease import Lease, Stopped
from goldcage_workers.attempts.plan import Misplaced, Plan, judge, make_task, understood
from goldcage_workers.attempts.runner import AttemptRunner
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.snapshots.notes import NotedProcess

GONE = "its worker no longer holds its sandbox"
NOT_SAVED = "its session was restored without it"


class InSession(AttemptRunner):
    """An attempt that runs in its session's sandbox.

    With no `session`, it says that the sandbox is gone. It never starts another.
    """

    def __init__(
        self,
        context: AttemptContext,
        runtime_pool: RuntimePool,
        lease: Lease,
        session: LiveSession | None,
    ) -> None:
        super().__init__(replace(context, lend_slot=no_slot), runtime_pool, lease)
        self._session, self._gave_up = session, False
        self._key = self._claim.job.task_key
        self._began = self._claim.job.carried

    def run(self) -> Status:
        with self._admitted(self._session) if self._session else nullcontext():
            try:
                return super().run()
            except Carried:
                self.carried, usage = True, self._used().usage()
                self.stages.carried(usage)
                if self._began:
                    with if_it_can_be_recorded():
                        self.attempt_audit.carried(usage)
                return Status.RUNNING

    def _admitted(self, session: LiveSession) -> AbstractContextManager[None]:
        return session.handover.attempt(is_step=False)

    def file(self, name: str, content: Iterable[bytes]) -> None:
        """Keeps a file, unless a cancel ends the wait for it. To raise would end the session."""
        try:
            if not self._gave_up:
                super().file(name, content)
        except Stopped:
            self._gave_up = True

    def _outcome(self) -> Outcome:
        """Raises `Carried` if the job has gone with its session, and so has no outcome here."""
        if not (session := self._session):
            return super()._outcome()
        if self._claim.job.carried and not (self._adopts(session) or session.why_over):
            why = session.kept.memory_lost
            return Outcome(status=Status.LOST, error=f"{NOT_SAVED}: {why}" if why else NOT_SAVED)
        outcome = super()._outcome()
        session.noted.pop(self._key, None)
        if not session.why_over and self._adopts(session):  # It was stopped before it was adopted.
            session.stepper.drop(self._key, kill=True)
        if outcome.status not in (Status.LOST, Status.ERROR):
            return outcome
        if session.left and self._hand_over(session):
            raise Carried
        # Once something in it is lost, nobody knows what state the sandbox is in.
        if self._began:
            what = "process" if self._claim.job.is_process else "step"
            session.end(outcome.error or f"a {what} was lost")
        return replace(outcome, error=session.why_over or outcome.error)

    def _adopts(self, session: LiveSession) -> bool:
        """Whether its command runs already, in a sandbox that was restored."""
        return self._key in session.stepper.carried

    def _hand_over(self, session: LiveSession) -> bool:
        if self._began:
            # If the ledger will not have its log, it will not have the job back either.
            waits = patience(ONCE_BEGUN, session.check_not_abandoned)
            with suppress(GoldcageError, Superseded, Stopped), waits:
                self._claim.carry(log=self._attempt_output.log.rest(), used=self._used())
        return session.handover.hand_over()

    def _begin(self, *, repeatable: bool, limit: float, pid: int | None = None) -> None:
        super()._begin(repeatable=repeatable, limit=limit, pid=pid)
        job = self._claim.job
        if self._session and self._plan and pid and job.op == Start.name:
            asked = self._plan.spec.process
            self._session.noted[self._key] = NotedProcess(
                pid=pid,
                kind=job.kind,
                terminal=job.terminal,
                labels=job.labels,
                timed=bool(asked and asked.timed),
            )

    def _judged(self) -> tuple[LiveSession, Plan, FileOperation[Any] | None]:
        """Plans the job by the policy as it now stands, or raises why it cannot run."""
        if not (session := self._session):
            raise GoldcageError(GONE)
        if session.left:
            raise Stopped
        spec, policy = self._read()
        if withdrawn := session.grant.withdrawn(policy):
            session.end(withdrawn)
            raise InvalidAction(f"its session ended: {withdrawn}")
        if why := session.why_over:
            raise GoldcageError(why)
        try:
            decision, spec, source = judge(self._claim, spec, policy, self._runtime_pool.runtime)
        except Misplaced as error:
            raise InvalidAction(f"{error}; a step cannot leave its session's sandbox") from None
        session.grant.extend_to(spec.user)
        with understood():
            operation = self._claim.file_operation(spec)
        plan = self._planned(replace(session.plan, decision=decision, spec=spec, source=source))
        return session, plan, operation

    def _task(self, session: LiveSession, plan: Plan, trace: Mapping[str, str]) -> Task:
        env = {**trace, **plan.spec.env}
        env = {name: env[name] for name in env if name not in session.fixed_env}
        attempt = len(self._claim.job.attempts)
        return make_task(self._claim, plan, env, key=self._key, attempt=attempt)

    @contextmanager
    def _using(self, session: LiveSession) -> Iterator[None]:
        try:
            yield
        except Carried:
            raise Stopped from None
        except SandboxStartError as error:  # The runtime is not in doubt: this sandbox was used.
            session.end(str(error))
            raise GoldcageError(str(error)) from None
        if self._gave_up:
            raise Stopped

    def _session_facts(self) -> dict[str, Any]:
        if not (session := self._session):
            return {"ends_session": GONE}
        # The ledger has yet to hear that it has left, and must not take that for its end.
        return {"ends_session": None if session.left else session.why_over}
