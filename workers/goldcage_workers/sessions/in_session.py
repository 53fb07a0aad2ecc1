"""What an attempt at a step and one at a process have in common."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from goldcage_core.contract.operations import FileOperation
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.attempts.lease import Lease, Stopped
from goldcage_workers.attempts.plan import Misplaced, Plan, judge, make_task, understood
from goldcage_workers.attempts.runner import AttemptContext, AttemptRunner, no_slot
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.live_session import LiveSession

GONE = "its worker no longer holds its sandbox"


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

    def file(self, name: str, content: Iterable[bytes]) -> None:
        """Keeps a file, unless a cancel ends the wait for it. To raise would end the session."""
        try:
            if not self._gave_up:
                super().file(name, content)
        except Stopped:
            self._gave_up = True

    def _outcome(self) -> Outcome:
        outcome = super()._outcome()
        if outcome.status in (Status.LOST, Status.ERROR) and self._session:
            # Once something in it is lost, nobody knows what state the sandbox is in.
            if self._began:
                what = "process" if self._claim.job.is_process else "step"
                self._session.end(outcome.error or f"a {what} was lost")
            return replace(outcome, error=self._session.why_over or outcome.error)
        return outcome

    def _judged(self) -> tuple[LiveSession, Plan, FileOperation[Any] | None]:
        """Plans the job by the policy as it now stands, or raises why it cannot run."""
        if not (session := self._session):
            raise GoldcageError(GONE)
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
        return replace(make_task(self._claim, plan), env=env)

    @contextmanager
    def _using(self, session: LiveSession) -> Iterator[None]:
        try:
            yield
        except SandboxStartError as error:  # The runtime is not in doubt: this sandbox was used.
            session.end(str(error))
            raise GoldcageError(str(error)) from None
        if self._gave_up:
            raise Stopped

    def _session_facts(self) -> dict[str, Any]:
        return {"ends_session": self._session.why_over if self._session else GONE}
