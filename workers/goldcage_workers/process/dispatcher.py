"""Hands each claimed job to its kind of attempt."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from goldcage_core.contract import build_jobs
from goldcage_core.errors import GoldcageError
from goldcage_core.telemetry import logs
from goldcage_workers.attempts.building import Building
from goldcage_workers.attempts.context import AttemptContext
from goldcage_workers.attempts.from_snapshot import FromSnapshot
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.runner import AttemptRunner
from goldcage_workers.intake.admission import Admission
from goldcage_workers.intake.slots import Slots
from goldcage_workers.pools.runtime_pools import RuntimePools
from goldcage_workers.process.drain import DRAINED, Drain
from goldcage_workers.process.metrics import WorkerMetrics
from goldcage_workers.sessions.intake import ProcessThreads, step_kind
from goldcage_workers.sessions.opening import Opening
from goldcage_workers.sessions.process_attempt import ProcessAttempt
from goldcage_workers.sessions.registry import SessionRegistry

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Dispatcher:
    """Runs an attempt on its caller's thread, or a process's on a thread of its own."""

    context: AttemptContext
    processes: ProcessThreads
    runtime_pools: RuntimePools
    sessions: SessionRegistry
    drain: Drain
    metrics: WorkerMetrics
    slots: Slots

    def take(self, admission: Admission, token: str, queue: str) -> None:
        """Dramatiq's actor. It can run only what has been claimed."""
        lease, lease_hold = admission.take(token)
        if lease.claim.job.is_process:
            self.processes.start(lease, partial(self._run, lease, lease_hold))
        else:
            self._run(lease, lease_hold)

    def _run(self, lease: Lease, lease_hold: ExitStack) -> None:
        try:
            with lease_hold:
                self._attempt(lease, lease_hold)
        except GoldcageError as error:  # The reaper recovers the job.
            log.warning("job let go", extra={"job_id": lease.claim.job.id, "cause": str(error)})

    def _attempt(self, lease: Lease, lease_hold: ExitStack) -> None:
        job = lease.claim.job
        if self.drain.too_late_for(job):
            lease.excuse(DRAINED)
        runtime_pool = self.runtime_pools.named(job.attempts[-1].runtime)
        with logs.Bound(job_id=job.id, trace_id=job.trace_id):
            attempt: AttemptRunner
            if job.opens_session:
                attempt = Opening(self.context, runtime_pool, lease, self.sessions.expect)
            elif job.session and job.is_process:
                session = self.sessions.get(job.session)
                attempt = ProcessAttempt(self.processes.context, runtime_pool, lease, session)
            elif job.session:
                session = self.sessions.get(job.session)
                attempt = step_kind(job, session)(self.context, runtime_pool, lease, session)
            elif job.snapshot:
                attempt = FromSnapshot(self.context, runtime_pool, lease)
            elif job.op == build_jobs.OP:
                attempt = Building(self.context, runtime_pool, lease)
            else:
                attempt = AttemptRunner(self.context, runtime_pool, lease)
            try:
                ending = attempt.run().value
                self.metrics.record(
                    "carried" if attempt.carried else ending, attempt.stages.seconds
                )
            finally:
                if isinstance(attempt, Opening):
                    self.sessions.keep(attempt, lease_hold)
        self.slots.rest(0)  # There is room again for a job that was turned away.
