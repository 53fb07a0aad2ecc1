"""One session's sandbox, with all that lives as long as it does."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from goldcage_core.contract.result import EgressDecision
from goldcage_core.ledger.records import Used
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.attempts.lease import UNRENEWED, Lease, Stopped
from goldcage_workers.attempts.meter import Meter, Reading, traffic_of
from goldcage_workers.attempts.plan import Plan, cwd_of
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.sessions.grant import Grant
from goldcage_workers.sessions.handover import Handover
from goldcage_workers.sessions.open_ports import OpenPorts
from goldcage_workers.sessions.processes import Processes
from goldcage_workers.snapshots.notes import NotedProcess
from goldcage_workers.snapshots.restoring import restore
from goldcage_workers.snapshots.saving import Saver
from goldcage_workers.snapshots.session_sandbox import SessionSandbox, Setup

LEFT = "it left its worker, and its saved state could not be recorded"
"""What is said of a session that has left, by those who find that the ledger does not have it."""


class LiveSession:
    """An open session on its worker: its sandbox, stepper, egress proxy and lease.

    Its sandbox is new, or comes from the plan's snapshot. If making it raises, as with
    `SandboxStartError` or `Stopped`, it leaves nothing behind.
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
        job, record = lease.claim.job, lease.claim.session
        self.id, self.runtime = job.session or job.id, runtime_pool.runtime
        self.durable = bool(record and record.durable)
        self.lease, self.plan, self.grant, self.ports = lease, plan, grant, ports
        self.over = threading.Event()
        self.turn = threading.Lock()
        """Held by a step until its result is in, so that the session's end comes after it."""
        self.handover = Handover()
        self.due = threading.Event()
        """Set when it may have to leave this worker."""
        self.leaving = False
        """Whether it is being saved for a pause or a move, or has been."""
        self.stays = False
        """Whether the last try at moving it has failed, so that nobody need wait for another."""
        self.left_as: Literal["paused", "moved"] | None = None
        """Set once the ledger has taken it back."""
        lease.on_pause_due = self.due.set
        self._in_use = self._said_in_use = False
        self._why: str | None = None
        self._taking, self._egress_taken = threading.Lock(), 0
        self._meter = Meter()
        setup = Setup(
            shape=plan.shape,
            env=plan.spec.env,
            user=plan.spec.user,
            cwd=cwd_of(plan.spec),
            profile=plan.decision.profile,
            tools=plan.decision.tools,
            observer=traffic,
            guard=self._guard,
            on_end=self.over.set,
        )
        self.kept = kept = self._start(runtime_pool, setup)
        self.over.clear()  # A memory image may have been tried, and have died.
        self.sandbox, self.stepper = kept.sandbox, kept.stepper
        self._proxy, self.fixed_env = kept.proxy, kept.fixed_env
        store, origin = runtime_pool.snapshots, plan.snapshot
        self.saver = Saver(kept, self.runtime, store) if store else None
        self.last_snapshot = origin and (origin.parent if job.resumes else origin.id)
        """The id of the snapshot that it came from, or that was last taken of it."""
        running = self.stepper.carried
        self.noted: dict[str, NotedProcess] = {
            key: each for key, each in kept.notes.processes.items() if key in running
        }
        """Its running processes, by their keys in the sandbox."""
        self.processes = Processes(kept.notes.streams if job.resumes and running else None)
        lease.in_use = self._take_in_use
        self._opened = time.monotonic()
        # The traffic that came in its notes was counted where it happened.
        self._meter.start(self._gauge, Reading(0, self._gauge().egress_bytes))

    def _start(self, runtime_pool: RuntimePool, setup: Setup) -> SessionSandbox:
        pool, store, origin = runtime_pool.pool, runtime_pool.snapshots, self.plan.snapshot
        if not origin:
            return SessionSandbox(setup, lambda: pool.take(setup.shape))
        assert store
        copy, warm = not self.lease.claim.job.resumes, None
        if copy:
            with suppress(SandboxStartError):  # The restore tries again, and then takes the layers.
                warm = pool.take_copy(origin, setup.shape)
        return restore(origin, setup, self.runtime, store, take=pool.take, warm=warm, copy=copy)

    def _guard(self, sandbox: Sandbox | None, networked: bool) -> None:
        if not sandbox:
            self.lease.guard(None)
            return
        self.sandbox = sandbox
        # A durable session may be restored elsewhere once its lease has run out.
        self.lease.guard(self, networked=networked or self.durable)
        self.lease.check()

    @property
    def left(self) -> bool:
        """Whether its sandbox is gone because it was saved for another worker."""
        return bool(self.saver and self.saver.left)

    def has_left(self, how: Literal["paused", "moved"], *, released: bool) -> None:
        """Ends its time here, once the ledger has been asked to take it back."""
        self.left_as = how if released else None
        self.handover.settle(released=released)
        self.kill()
        if not released and self.saver and self.saver.left:
            self.saver.store.abandon(self.saver.left)

    def check_not_abandoned(self) -> None:
        """Raises once Redis has been away for too long. Its lease ends when it is let go."""
        if self.lease.abandoned:
            raise Stopped

    @property
    def why_over(self) -> str | None:
        """Why the session is over, if it is.

        A killed sandbox looks alike whoever killed it, so its own word comes last.
        """
        if self._why:
            return self._why
        if self.left:
            return LEFT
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
        self.due.set()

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
        self.kept.destroy()
