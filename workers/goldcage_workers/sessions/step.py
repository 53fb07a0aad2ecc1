"""An attempt at one step of a session."""

import math
import threading
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from goldcage_core.contract import displays, operation_jobs
from goldcage_core.contract.operations import Download, FileOperation, List, SaveImage
from goldcage_core.contract.options import MAX_STORED_BYTES, MIB
from goldcage_core.contract.status import Status
from goldcage_core.ledger.records import Spec
from goldcage_core.patience import patience
from goldcage_core.policy import Decision
from goldcage_workers.agent_link.stepper import STOP_SECONDS
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.plan import cwd_of, max_file_bytes
from goldcage_workers.attempts.runner import DEADLINE_SLACK, ONCE_BEGUN, AttemptContext
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.in_session import InSession
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.saving import save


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

    def run(self) -> Status:
        with self._session.turn if self._session else nullcontext():
            return super().run()

    def beginning(self) -> None:
        assert self._plan
        limit = self._plan.spec.timeout + STOP_SECONDS + DEADLINE_SLACK
        # A file operation may wait for its content, and its frames have deadlines of their own.
        self._begin(repeatable=False, limit=math.inf if self._claim.job.op else limit)

    def _run_in_a_sandbox(self) -> Outcome:
        session, plan, operation = self._judged()
        cancel = _Cancel()
        self._lease.guard(cancel)
        try:
            self._lease.check()
            trace = self.stages.sandbox_ready(True)
            with (
                self._using(session),
                session.metered_by(self._meter),
                self._running_in(session.sandbox),
            ):
                if isinstance(operation, SaveImage):
                    outcome = self._save(session, operation.path, plan.decision)
                elif operation:
                    outcome = self._perform(session, operation, plan.spec)
                else:
                    outcome = session.stepper.run(self._task(session, plan, trace), self, cancel)
        finally:
            if not self._sandbox_lease.overran:
                self._sandbox_lease.limit(math.inf)
            self._egress = session.reached()
            self.stages.reached(self._egress)
        slots = enumerate(outcome.figures, len(self._files))
        self._figures = [self._keep(slot, [figure]) for slot, figure in slots]
        if outcome.displays:
            slot = len(self._files) + len(self._figures)
            self._displays = self._keep(slot, [displays.stored_form(outcome.displays)])
        return outcome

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
