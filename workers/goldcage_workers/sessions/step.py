"""An attempt at one step of a session."""

import json
import math
import threading
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from goldcage_core.contract.result import Usage
from goldcage_core.contract.session_files import CONTENT
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_workers.agent_link.sandbox import SandboxStartError
from goldcage_workers.agent_link.stepper import STOP_SECONDS
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.plan import Misplaced, judge, make_task
from goldcage_workers.attempts.runner import DEADLINE_SLACK, AttemptContext, AttemptRunner
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.live_session import LiveSession

GONE = "its worker no longer holds its sandbox"


class _Cancel(threading.Event):
    """What a step's lease guards in place of the sandbox, which must outlive the step."""

    def hold_until(self, deadline: float) -> None:
        pass

    def kill(self) -> None:
        self.set()


class Step(AttemptRunner):
    """With no `session`, it says that the sandbox is gone. It never starts another."""

    def __init__(
        self,
        context: AttemptContext,
        runtime_pool: RuntimePool,
        lease: Lease,
        session: LiveSession | None,
    ) -> None:
        super().__init__(context, runtime_pool, lease)
        self._session = session
        if session:
            self._lease_holder = session.lease

    def run(self) -> Status:
        with self._session.turn if self._session else nullcontext():
            return super().run()

    def beginning(self) -> None:
        assert self._plan
        self._begin(repeatable=False, limit=self._plan.task.timeout + STOP_SECONDS + DEADLINE_SLACK)

    def _outcome(self) -> Outcome:
        outcome = super()._outcome()
        if outcome.status in (Status.LOST, Status.ERROR) and self._session:
            # Once a step is lost, nobody knows what state the sandbox is in.
            if self._began:
                self._session.end(outcome.error or "a step was lost")
            return replace(outcome, error=self._session.why_over or outcome.error)
        return outcome

    def _run_in_a_sandbox(self) -> Outcome:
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
        task = self._as_asked(make_task(self._claim, spec, source))
        self._planned(replace(session.plan, decision=decision, task=task))

        cancel = _Cancel()
        self._lease.guard(cancel)
        try:
            self._lease.check()
            env = {**self.stages.sandbox_ready(True), **task.env}
            env = {name: value for name, value in env.items() if name not in session.fixed_env}
            outcome = session.stepper.run(replace(task, env=env), self, cancel)
            self._usage = Usage(**vars(session.sandbox.consumed()))
        except SandboxStartError as error:  # The runtime is not in doubt: this sandbox was used.
            session.end(str(error))
            raise GoldcageError(str(error)) from None
        finally:
            if not self._lease_holder.overran:
                self._lease_holder.limit(math.inf)
            self._egress = session.reached()
            self.stages.reached(self._egress)
        return self._stored(outcome)

    def _as_asked(self, task: Task) -> Task:
        """The policy judges a file's job as the command `OP PATH [LIMIT]`."""
        op = self._claim.job.op
        if op is None or op == "open":
            return task
        _, path, *limit = task.args
        most = min([task.max_file_bytes, *map(int, limit)])
        return replace(task, kind=op, path=path, args=(), max_file_bytes=most)

    def _stored(self, outcome: Outcome) -> Outcome:
        if self._claim.job.op == "list" and outcome.status == Status.SUCCEEDED:
            self.file(CONTENT, [json.dumps(outcome.entries).encode()])
        slots = enumerate(outcome.figures, len(self._files))
        self._figures = [self._claim.file(slot, [figure]) for slot, figure in slots]
        return replace(outcome, exit_code=outcome.errno) if outcome.errno else outcome

    def _terms(self) -> dict[str, Any]:
        return {"ends_session": self._session.why_over if self._session else GONE}
