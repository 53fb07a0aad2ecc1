"""An attempt at the job that opens a session."""

import math
from collections.abc import Callable
from typing import Any

from goldcage._terms import Status
from goldcage_workers.attempt import Attempt, Workshop
from goldcage_workers.lease import Lease
from goldcage_workers.plan import make_plan
from goldcage_workers.sandboxes.task import Outcome
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.sessions.held import Held
from goldcage_workers.station import Station


class Opening(Attempt):
    """It runs nothing. It succeeds by holding a sandbox, which whoever ran it must then keep."""

    def __init__(
        self, workshop: Workshop, station: Station, lease: Lease, expect: Callable[[Held], None]
    ) -> None:
        super().__init__(workshop, station, lease)
        self.session: Held | None = None
        self._expect = expect

    def _run_in_a_sandbox(self) -> Outcome:
        spec, policy = self._read()
        plan = self._planned(make_plan(self._claim, spec, policy, self._station))
        grant = Grant(policy, spec, self._claim.job.tenant, self._station.runtime.risk)
        self._lease.check()
        self.session = self._retrying(Held, self._station, self._lease, plan, grant)
        self.stages.sandbox_ready(self.session.sandbox.warm)
        self._begin(repeatable=True, limit=math.inf)
        # The first step may arrive before the answer to the finish does.
        self._expect(self.session)
        return Outcome(status=Status.SUCCEEDED, exit_code=0)

    def _terms(self) -> dict[str, Any]:
        return {"lifetime": self.session.grant.lifetime} if self.session else {}
