"""An attempt at a job that starts from a snapshot."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.agent_link.stepper import STOP_SECONDS
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.meter import Reading
from goldcage_workers.attempts.plan import Plan, make_plan, make_task
from goldcage_workers.attempts.runner import DEADLINE_SLACK, AttemptRunner
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.snapshots.restoring import restore
from goldcage_workers.snapshots.session_sandbox import SessionSandbox, Setup

NO_STORE = "its worker has no store to read snapshots from; set its GOLDCAGE_STORE"


class FromSnapshot(AttemptRunner):
    """An attempt that runs its action as the one step of a copy, which it then destroys."""

    def beginning(self) -> None:
        assert self._plan
        limit = self._plan.spec.timeout + STOP_SECONDS + DEADLINE_SLACK
        self._begin(repeatable=self._plan.decision.repeatable, limit=limit)

    def _run_in_a_sandbox(self) -> Outcome:
        spec, policy = self._read()
        plan = self._planned(make_plan(self._claim, spec, policy, self._runtime_pool))
        outcome = self._retrying(self._run_in_a_copy, plan)
        self._attempt_output.keep_displays(outcome)
        return outcome

    def _run_in_a_copy(self, plan: Plan) -> Outcome:
        with self._copy(plan) as copy:
            copy.drop_carried()
            trace = self.stages.sandbox_ready(copy.sandbox.warm)
            env = {**trace, **plan.spec.env}
            env = {name: env[name] for name in env if name not in copy.fixed_env}
            with self._running_in(copy.sandbox):
                outcome = copy.stepper.run(make_task(self._claim, plan, env), self)
            # What the step itself cost the interpreter matters to nobody, as no step follows.
            error = copy.stepper.ended if outcome.status == Status.LOST else None
            if copy.memory_lost and not error:
                error = (
                    "it started with its snapshot's files, but without its variables and "
                    f"processes: {copy.memory_lost}"
                )
            return replace(outcome, error=error, variables_lost=bool(copy.memory_lost))

    @contextmanager
    def _copy(self, plan: Plan) -> Iterator[SessionSandbox]:
        record, runtime_pool = plan.snapshot, self._runtime_pool
        if not (record and runtime_pool.snapshots):
            raise GoldcageError(NO_STORE)
        # The copy is set up as its parent was. The action's own user, folder and variables are
        # those of its step.
        setup = Setup(
            shape=plan.shape,
            user=record.user,
            cwd=record.cwd,
            profile=plan.decision.profile,
            tools=plan.decision.tools,
            observer=Traffic(self.attempt_audit, self._lease),
            guard=self._guard,
        )
        self._lease.check()
        pool = runtime_pool.pool
        warm = pool.take_copy(record, plan.shape)
        parts = record, setup, runtime_pool.runtime, runtime_pool.snapshots
        copy = restore(*parts, take=pool.take, warm=warm, will_save=False)
        proxy = copy.proxy
        self._own_egress = lambda: proxy.decisions if proxy else []
        self._meter.start(
            lambda: Reading(copy.stepper.cpu_seconds()), memory_mb=plan.shape.memory_mb
        )
        try:
            yield copy
        finally:
            self._meter.stop()
            if proxy or not self._began:  # Its traffic is counted in full once it has closed.
                copy.destroy()
                self._egress = self._own_egress()
                self.stages.reached(self._egress)
            else:
                self._lease.guard(None)
                pool.dispose(copy.sandbox, copy.destroy)

    def _guard(self, sandbox: Sandbox | None, networked: bool) -> None:
        self._lease.guard(sandbox, networked=networked)
        if sandbox:
            self._lease.check()
