"""One session's sandbox, with all that lives as long as it does."""

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING

from goldcage._result import EgressDecision
from goldcage_workers.lease import UNRENEWED, Lease
from goldcage_workers.plan import Plan
from goldcage_workers.sandboxes.stepper import Stepper
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.station import Station

if TYPE_CHECKING:
    from goldcage_workers.egress import Gate


class Held:
    """Raises `SandboxStartError` or `Stopped` on construction, leaving nothing behind."""

    def __init__(self, station: Station, lease: Lease, plan: Plan, grant: Grant) -> None:
        self.id = lease.claim.job.id
        self.lease, self.plan, self.grant = lease, plan, grant
        self.over = threading.Event()
        self.turn = threading.Lock()
        """Held by a step until its result is in, so that the session's end comes after it."""
        self._why: str | None = None
        self._gate: Gate | None = None
        with ExitStack() as stack:
            profile = plan.decision.profile
            if profile and profile.hosts:
                from goldcage_workers import egress  # Slow to load, and seldom needed.

                self._gate = stack.enter_context(egress.Gate(profile))
            gate = self._gate
            self.fixed_env = gate.env if gate else {}
            self.sandbox = station.pool.take(plan.shape)
            stack.callback(self.sandbox.destroy)
            stack.callback(lease.guard, None)
            lease.guard(self)
            lease.check()
            self.stepper = Stepper(
                self.sandbox,
                env={**plan.task.env, **self.fixed_env},
                egress=gate.serve if gate else None,
                trust=gate.trust if gate else b"",
                on_end=lambda *_: self.over.set(),
            )
            stack.callback(self.stepper.close)
            self._stack = stack.pop_all()

    @property
    def why_over(self) -> str | None:
        """A killed sandbox looks alike whoever killed it, so its own word comes last."""
        if self._why:
            return self._why
        if self.lease.stopped:
            return self.lease.stopped[1] or "it was cancelled"
        if self.lease.overran:
            return "a step could not be stopped at its timeout"
        return UNRENEWED if self.lease.lapsed else self.stepper.ended

    def end(self, why: str) -> None:
        self._why = self.why_over or why
        self.kill()

    def hold_until(self, deadline: float) -> None:
        self.sandbox.hold_until(deadline)

    def kill(self) -> None:
        self.sandbox.kill()
        self.over.set()

    def reached(self) -> list[EgressDecision]:
        """What the proxy has decided since this was last asked."""
        return self._gate.take_decisions() if self._gate else []

    def destroy(self) -> None:
        self.sandbox.kill()
        self._stack.close()
