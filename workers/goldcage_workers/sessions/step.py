"""An attempt at one step of a session."""

import math
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from goldcage_core.contract import operation_jobs
from goldcage_core.contract.operations import Download, FileOperation, List, SaveImage
from goldcage_core.contract.options import MAX_STORED_BYTES, MIB
from goldcage_core.contract.status import Status
from goldcage_core.ledger.records import Spec
from goldcage_core.patience import patience
from goldcage_core.policy import Decision
from goldcage_workers.agent_link.stepper import STOP_SECONDS
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.context import ONCE_BEGUN, AttemptContext
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.plan import Plan, cwd_of, max_file_bytes
from goldcage_workers.attempts.runner import DEADLINE_SLACK
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.in_session import InSession
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.save_image import save


class _Cancel(threading.Event):
    """What a step's lease guards in place of the sandbox, which must outlive the step."""

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        pass

    def kill(self) -> None:
        self.set()


class Step(InSession):
    """An attempt that runs an action or a file operation, in its turn."""

    def __init__(
        self,
        context: AttemptContext,
        runtime_pool: RuntimePool,
        lease: Lease,
        session: LiveSession | None,
    ) -> None:
        super().__init__(context, runtime_pool, lease, session)
        if session:
            self._sandbox_lease = session.lease
        self._cancel = _Cancel()
        self._trace: Mapping[str, str] = {}

    @contextmanager
    def _admitted(self, session: LiveSession) -> Iterator[None]:
        with session.handover.attempt(is_step=True), session.turn:
            try:
                yield
            finally:
                self._delivered(session)

    def _delivered(self, session: LiveSession) -> None:
        """Hears, still in its turn, that the attempt is over and that `state` is settled."""

    def beginning(self) -> None:
        assert self._plan
        limit = self._plan.spec.timeout + STOP_SECONDS + DEADLINE_SLACK
        # A file operation may wait for its content, and its frames have deadlines of their own.
        op, session = self._claim.job.op, self._session
        # Only a session that goes back to before the step can have it run again.
        again = bool(session and session.durable and self._plan.decision.repeatable)
        self._begin(repeatable=again, limit=math.inf if op else limit)
        if session and not op:
            session.handover.step_runs(True)

    def ended(self) -> None:
        if self._session:
            self._session.handover.step_runs(False)
        super().ended()

    def _run_in_a_sandbox(self) -> Outcome:
        session, plan, operation = self._judged()
        self._lease.guard(self._cancel)
        try:
            self._lease.check()
            self._trace = self.stages.sandbox_ready(True)
            with (
                self._using(session),
                session.metered_by(self._meter),
                self._running_in(session.sandbox),
            ):
                outcome = self._work(session, plan, operation)
        finally:
            session.handover.step_runs(False)
            if not self._sandbox_lease.overran:
                self._sandbox_lease.limit(math.inf)
            self._egress = session.reached()
            self.stages.reached(self._egress)
        self._attempt_output.keep_displays(outcome)
        return outcome

    def _work(
        self, session: LiveSession, plan: Plan, operation: FileOperation[Any] | None
    ) -> Outcome:
        if isinstance(operation, SaveImage):
            return self._save(session, operation.path, plan.decision)
        if operation:
            return self._perform(session, operation, plan.spec)
        return session.stepper.run(self._task(session, plan, self._trace), self, self._cancel)

    def _perform(self, session: LiveSession, operation: FileOperation[Any], spec: Spec) -> Outcome:
        with patience(ONCE_BEGUN):  # A write reads its content after it has begun.
            most = max_file_bytes(self._claim, spec)
            if isinstance(operation, Download) and self._claim.connection.objects:
                # An archive is larger than its files, and may hold the image's too.
                most = min(max(most, 2 * spec.disk_mb * MIB), MAX_STORED_BYTES)
            outcome = session.stepper.perform(operation, self, most, spec.user, cwd_of(spec))
        if outcome.status == Status.SUCCEEDED and isinstance(operation, List):
            self.file(operation_jobs.CONTENT, [operation_jobs.listing(outcome.entries)])
        return replace(outcome, exit_code=outcome.errno) if outcome.errno else outcome

    def _save(self, session: LiveSession, name: str, decision: Decision) -> Outcome:
        keeper = self._claim.keeper(decision.allowance)
        with patience(ONCE_BEGUN):
            return save(session, name, self._runtime_pool.images, keeper, self)
