"""One session's sandbox, with all that lives as long as it does."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from goldcage_core.contract.result import EgressDecision
from goldcage_core.ledger.records import Used
from goldcage_workers.agent_link.stepper import Stepper
from goldcage_workers.attempts.lease import UNRENEWED, Lease
from goldcage_workers.attempts.meter import Meter, Reading, traffic_of
from goldcage_workers.attempts.plan import Plan, cwd_of
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.sessions.open_ports import OpenPorts
from goldcage_workers.sessions.processes import Processes

if TYPE_CHECKING:
    from goldcage_workers.egress import EgressProxy


class LiveSession:
    """An open session on its worker: its sandbox, stepper, egress proxy and lease.

    It raises `SandboxStartError` or `Stopped` on construction, and then leaves nothing behind.
    """

    def __init__(
        self,
        runtime_pool: RuntimePool,
        lease: Lease,
        plan: Plan,
        grant: Grant,
        traffic: Traffic,
        ports: OpenPorts,
    ) -> None:
        self.id = lease.claim.job.id
        self.lease, self.plan, self.grant, self.ports = lease, plan, grant, ports
        self.over = threading.Event()
        self.turn = threading.Lock()
        """Held by a step until its result is in, so that the session's end comes after it."""
        self.processes = Processes()
        self._in_use = self._said_in_use = False
        lease.in_use = self._take_in_use
        self._why: str | None = None
        self._proxy: EgressProxy | None = None
        self._taking, self._egress_taken = threading.Lock(), 0
        self._meter = Meter()
        with ExitStack() as stack:
            profile = plan.decision.profile
            if profile and profile.networked:
                from goldcage_workers import egress  # Slow to load, and seldom needed.

                self._proxy = stack.enter_context(egress.EgressProxy(profile, observer=traffic))
            proxy = self._proxy
            self.fixed_env = proxy.env if proxy else {}
            self.sandbox = runtime_pool.pool.take(plan.shape)
            stack.callback(self.sandbox.destroy)
            stack.callback(lease.guard, None)
            lease.guard(self, networked=proxy is not None)
            lease.check()
            self.stepper = Stepper(
                self.sandbox,
                env={**plan.spec.env, **self.fixed_env},
                user=plan.spec.user,
                cwd=cwd_of(plan.spec),
                egress=proxy.serve if proxy else None,
                trust=proxy.trust if proxy else b"",
                network_files=proxy.files if proxy else None,
                on_end=lambda *_: self.over.set(),
            )
            stack.callback(self.stepper.close)
            self._stack = stack.pop_all()
        self._opened = time.monotonic()
        self._meter.start(self._gauge)

    @property
    def why_over(self) -> str | None:
        """Why the session is over, if it is.

        A killed sandbox looks alike whoever killed it, so its own word comes last.
        """
        if self._why:
            return self._why
        if self.lease.stopped:
            return self.lease.stopped[1] or "it was cancelled"
        if self.lease.overran:
            return "a step could not be stopped at its timeout"
        return UNRENEWED if self.lease.abandoned else self.stepper.ended

    @property
    def in_use(self) -> bool:
        """Set by whatever keeps it from being idle. Each heartbeat passes it on, and clears it."""
        return self._in_use

    @in_use.setter
    def in_use(self, value: bool) -> None:
        self._in_use = value
        if value and not self._said_in_use:  # Its `idle` may run out before the next heartbeat.
            self._said_in_use = True
            self.lease.hurry()

    def _take_in_use(self) -> bool:
        self._said_in_use, self._in_use = self._in_use or self.processes.attached > 0, False
        return self._said_in_use

    def end(self, why: str) -> None:
        self._why = self.why_over or why
        self.kill()

    def hold_until(self, deadline: float, suspend_at: float = math.inf) -> None:
        self.sandbox.hold_until(deadline, suspend_at)

    def kill(self) -> None:
        self.sandbox.kill()
        self.over.set()

    def reached(self) -> list[EgressDecision]:
        """Takes what the proxy has decided since this was last asked."""
        with self._taking:
            decisions = self._proxy.take_decisions() if self._proxy else []
            self._egress_taken += traffic_of(decisions)
        return decisions

    @contextmanager
    def metered_by(self, meter: Meter) -> Iterator[None]:
        """Counts all that the sandbox uses during the block as a step's, and not its own."""
        meter.start(self._gauge, self._meter.stop())
        try:
            yield
        finally:
            self._meter.start(self._gauge, meter.stop())

    def used(self) -> Used:
        """Gives its time and memory so far, and what its processes used while no step ran."""
        held = round((time.monotonic() - self._opened) * 1000)
        own = {"session_ms": held, "memory_mb_ms": held * self.plan.shape.memory_mb}
        return self._meter.read().model_copy(update=own)

    def _gauge(self) -> Reading:
        with self._taking:
            egress = self._egress_taken + traffic_of(self._proxy.decisions if self._proxy else ())
        return Reading(self.stepper.cpu_seconds(), egress)

    def destroy(self) -> None:
        self.sandbox.kill()
        self._meter.stop()
        self._stack.close()
