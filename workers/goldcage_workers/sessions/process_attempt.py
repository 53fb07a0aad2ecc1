"""An attempt at one process, or watch, of a session."""

import math
from contextlib import nullcontext
from dataclasses import replace

from goldcage_core.contract.operations import Watch
from goldcage_core.contract.status import Status
from goldcage_core.ledger.records import ProcessSpec
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.sessions.in_session import InSession
from goldcage_workers.sessions.live_process import LiveProcess


class ProcessAttempt(InSession):
    """An attempt that runs beside its session's steps.

    The sandbox's counters are shared, so it has no processor time, memory or egress of its own:
    they count as those of the step that is running, or else as the session's.
    """

    _live: LiveProcess
    _limits: tuple[float, int]
    """Its timeout and its `max_output`."""

    def run(self) -> Status:
        with self._session.processes.attempt() if self._session else nullcontext():
            try:
                return super().run()
            finally:  # Until the result is in, the log lacks what an attached client can get.
                if self._session:
                    self._session.processes.remove(self._claim.job.id)

    def beginning(self) -> None:
        assert self._session
        # Its starter may attach as soon as the ledger has the pid.
        self._session.processes.add(self._claim.job.id, self._live)
        self._begin(repeatable=False, limit=math.inf, pid=self._live.process.pid)
        self._live.output.begin(*self._limits)

    def _run_in_a_sandbox(self) -> Outcome:
        session, plan, operation = self._judged()
        asked = plan.spec.process or ProcessSpec()
        timed = asked.timed or ("timeout" in plan.decision.limits and not operation)
        timeout = plan.spec.timeout if timed else math.inf
        attempt = len(self._claim.job.attempts)
        live = self._live = LiveProcess(asked.terminal, session.processes.budget, attempt)
        given = not self._claim.job.output_room
        self._lease.guard(live)
        with session.processes.output_room(plan.spec, given=given) as room, self._using(session):
            self._lease.check()
            task = self._task(session, plan, self.stages.sandbox_ready(True))
            task = replace(task, timeout=timeout, max_output=room)
            self._limits = timeout, room
            if isinstance(operation, Watch):
                task = _watching(task, operation)
            try:
                with self._running_in(session.sandbox):
                    outcome = session.stepper.run_beside(task, self, live.process)
            finally:
                live.end(may_go_on=session.durable and bool(session.why_over))
                self._peak_bytes = 0
        return outcome


def _watching(task: Task, watch: Watch) -> Task:
    return replace(task, kind="watch", args=[watch.path, "recursive" if watch.recursive else ""])
