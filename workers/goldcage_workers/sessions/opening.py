"""An attempt at the job that opens a session."""

import math
from collections.abc import Callable
from typing import Any

from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.lease import Lease
from goldcage_workers.attempts.plan import make_plan
from goldcage_workers.attempts.runner import AttemptContext, AttemptRunner
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.sessions.open_ports import OpenPorts


class Opening(AttemptRunner):
    """An attempt that opens a session.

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

    def _run_in_a_sandbox(self) -> Outcome:
        spec, policy = self._read()
        plan = self._planned(make_plan(self._claim, spec, policy, self._runtime_pool))
        risk = self._runtime_pool.runtime.risk
        grant = Grant(policy, spec, self._claim.job.tenant, risk, plan.bases)
        self._lease.check()
        parts = (
            self._runtime_pool,
            self._lease,
            plan,
            grant,
            Traffic(self.attempt_audit, self._lease),
            OpenPorts(self.attempt_audit, spec.profile),
        )
        self.session = self._retrying(LiveSession, *parts)
        self.stages.sandbox_ready(self.session.sandbox.warm)
        self._begin(repeatable=True, limit=math.inf)
        # The first step may arrive before the answer to the finish does.
        self._expect(self.session)
        return Outcome(status=Status.SUCCEEDED, exit_code=0)

    def _session_facts(self) -> dict[str, Any]:
        return {"lifetime": self.session.grant.lifetime} if self.session else {}
