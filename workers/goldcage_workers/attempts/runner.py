"""One attempt at a job, from its claim to its finish."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from goldcage_core.contract.result import EgressDecision, Stream
from goldcage_core.contract.status import Risk, Status
from goldcage_core.errors import GoldcageError, InvalidAction, Unavailable
from goldcage_core.ledger.content.reader import PIECE
from goldcage_core.ledger.jobs.claims import Superseded
from goldcage_core.ledger.records import Spec, Used
from goldcage_core.patience import patience
from goldcage_core.policy import Policy, Profile
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.sandbox import Sandbox, SandboxStartError
from goldcage_workers.agent_link.task import Outcome, Task
from goldcage_workers.attempts.audit import AttemptAudit, if_it_can_be_recorded
from goldcage_workers.attempts.context import BEFORE_BEGINNING, ONCE_BEGUN, AttemptContext
from goldcage_workers.attempts.lease import UNRENEWED, Lease, Stopped
from goldcage_workers.attempts.meter import Meter, Reading, traffic_of
from goldcage_workers.attempts.output import AttemptOutput
from goldcage_workers.attempts.plan import TOO_NEW, Misplaced, Plan, make_plan, make_task
from goldcage_workers.attempts.retrying import retrying
from goldcage_workers.attempts.traffic import Traffic
from goldcage_workers.pools.runtime_pool import RuntimePool

if TYPE_CHECKING:
    from goldcage_workers.egress import EgressProxy

log = logging.getLogger(__name__)

T = TypeVar("T")

FILES_LOST = "its sandbox died while its files were collected"
DEADLINE_SLACK = 5.0
"""The exchange stops an action on time. This much later the watchdog does, if nothing has."""
SUPERSEDED = "the job had been taken from this attempt"


class AttemptRunner:
    """Runs one attempt at a job, and is the `Sink` of its exchange with the sandbox.

    A build, and a session's opening, steps and processes, are kinds of it.
    """

    def __init__(self, context: AttemptContext, runtime_pool: RuntimePool, lease: Lease) -> None:
        self._runtime_pool = runtime_pool
        self._context, self._lease, self._claim = context, lease, lease.claim
        self._sandbox_lease = lease
        """The lease that the sandbox lives by."""
        self.state: Status | None = None
        """The job's, once the ledger has this attempt's ending."""
        self.carried = False
        """Whether the job went on with its session, and so did not end here."""
        self.stages = context.stages(self._claim.job)
        self._attempt_output = AttemptOutput(self._claim, context.logs)
        self._meter = Meter()
        self._own_egress: Callable[[], list[EgressDecision]] = list
        self._peak_bytes = 0
        self._began = self._excused = False
        self._suspended = 0.0
        self.attempt_audit = AttemptAudit(context.audit, self._claim.job)
        self._plan: Plan | None = None
        self._move: tuple[Risk, str] | None = None
        self._egress: list[EgressDecision] = []

    def run(self) -> Status:
        """Runs the action, records how that ended, and gives the ending."""
        self._lease.used = self._used
        outcome = self._outcome()
        self.stages.stop_clock()
        # Read once, so that the ledger, the audit log and the span have the same figures.
        used = self._used()
        usage, self._lease.used = used.usage(), lambda: used
        if self._move:
            entry = self.attempt_audit.stage_sent_up(self._move[0], outcome.error or "")
        else:
            entry = self.attempt_audit.stage_ended(outcome, self._egress, usage)
        if self._claim.job.session or used.stored_bytes >= PIECE:  # Its finish may take long.
            self._context.audit.flush()
        try:
            state = self.state = self._finish(outcome, used)
            fields = {"ending": outcome.status, "state": state, "exit_code": outcome.exit_code}
            log.info("attempt ended", extra=fields)
        except Superseded:
            outcome = Outcome(status=Status.LOST)
            log.warning("attempt superseded; its result is dropped")
            with if_it_can_be_recorded():
                self.attempt_audit.dropped(SUPERSEDED)
        except GoldcageError:
            with if_it_can_be_recorded():
                self.attempt_audit.dropped("Redis refused it")
            raise
        finally:
            with if_it_can_be_recorded():
                self._context.audit.confirm(entry)
            self.stages.end(outcome.status, outcome.exit_code, usage)
        return outcome.status

    def beginning(self) -> None:
        assert self._plan
        plan = self._plan
        self._begin(repeatable=plan.decision.repeatable, limit=plan.spec.timeout + DEADLINE_SLACK)

    def _begin(self, *, repeatable: bool, limit: float, pid: int | None = None) -> None:
        self._lease.check()
        with patience(ONCE_BEGUN):  # Redis may have recorded it already.
            verdict = self._claim.begin(repeatable=repeatable, pid=pid, if_ok=self._about_to_run)
        if verdict == "cancelled":
            self._lease.stop(Status.CANCELLED)
        elif verdict == "stale":
            self._lease.stop(Status.LOST, UNRENEWED)
        self._lease.check()
        try:
            self.attempt_audit.began()
        except GoldcageError:  # What cannot be put on record does not run, nor does the next.
            self._runtime_pool.health.doubt()
            self._excused = True
            raise
        self._sandbox_lease.limit(limit)
        self._began = True
        self.stages.running()

    def _about_to_run(self) -> None:
        if not (self._lease.stopped or self._lease.abandoned):
            self.attempt_audit.stage_began()

    def output(self, stream: Stream, data: bytes) -> None:
        self._attempt_output.write(stream, data)

    def ended(self) -> None:
        self._lease.has_result = not self._lease.stopped
        if not self._sandbox_lease.overran:
            self._sandbox_lease.limit(math.inf)
        self.stages.collecting()

    def file(self, name: str, content: Iterable[bytes]) -> None:
        self._attempt_output.file(name, content)

    def _used(self) -> Used:
        """Gives the running totals, to any thread."""
        return self._meter.read(
            egress_bytes=traffic_of(self._own_egress()),
            stored_bytes=self._attempt_output.stored_bytes,
            peak_bytes=self._peak_bytes,
        )

    def _outcome(self) -> Outcome:
        try:
            with patience(BEFORE_BEGINNING, self._lease.check, self._waiting):
                outcome = self._run_in_a_sandbox()
        except InvalidAction as error:
            self._move = error.destination if isinstance(error, Misplaced) else None
            return Outcome(status=Status.DENIED, error=str(error))
        except Stopped:
            outcome = Outcome(status=Status.LOST)
        except GoldcageError as error:
            if isinstance(error, SandboxStartError) and not self._lease.stopped:
                log.error("no sandbox could be started", extra={"cause": str(error)})
                self._runtime_pool.health.doubt()
            elif error.public_message:
                log.error("attempt failed", extra={"cause": str(error)})
            self._excused |= isinstance(error, Unavailable)
            outcome = self._our_fault(error.public_message or str(error))
        except Exception as error:
            log.exception("attempt failed")
            outcome = self._our_fault(f"the worker failed with {type(error).__name__}; see its log")

        if outcome.files_lost:
            # We cost it its files, so its own ending must not stand as the job's result.
            outcome = replace(outcome, status=Status.LOST, exit_code=None, error=FILES_LOST)
        if outcome.status not in (Status.LOST, Status.ERROR, Status.CANCELLED):
            return outcome
        # A killed sandbox looks alike whoever killed it. The lease knows who did.
        if self._lease.stopped:
            status, reason = self._lease.stopped
            return replace(outcome, status=status, error=reason)
        if self._sandbox_lease.overran:
            return replace(outcome, status=Status.TIMED_OUT, limit="wall", error=None)
        return replace(outcome, error=UNRENEWED) if self._lease.abandoned else outcome

    @contextmanager
    def _waiting(self, what: str, cause: str) -> Iterator[None]:
        """An action that has yet to run needs its slot again, or all would then run at once."""
        lent = self._context.lend_slot(needed_again=not self._began)
        with lent, self._context.stalls.waiting(what, cause):
            yield

    def _our_fault(self, reason: str) -> Outcome:
        return Outcome(status=Status.LOST if self._began else Status.ERROR, error=reason)

    def _read(self) -> tuple[Spec, Policy]:
        try:
            spec = self._claim.spec()
        except ValueError:
            raise GoldcageError(TOO_NEW) from None
        policy = self._context.policy.current()
        self.attempt_audit.judged(policy.digest, spec.profile)
        return spec, policy

    def _planned(self, plan: Plan) -> Plan:
        self._plan = plan
        self.attempt_audit.planned(plan)
        return plan

    def _retrying(self, start: Callable[..., T], *args: object) -> T:
        return retrying(partial(start, *args), began=lambda: self._began)

    def _run_in_a_sandbox(self) -> Outcome:
        spec, policy = self._read()
        plan = self._planned(make_plan(self._claim, spec, policy, self._runtime_pool))
        with self._network(plan.decision.profile) as proxy:
            return self._retrying(self._use_a_sandbox, plan, proxy)

    def _network(self, profile: Profile | None) -> AbstractContextManager["EgressProxy | None"]:
        """Runs the attempt's proxy, if its profile grants a network."""
        return self._proxy_for(profile) if profile and profile.networked else nullcontext()

    @contextmanager
    def _proxy_for(self, profile: Profile) -> Iterator["EgressProxy"]:
        from goldcage_workers.egress import (
            EgressProxy,  # Slow to load, and most workers never need it.
        )

        proxy = EgressProxy(profile, observer=Traffic(self.attempt_audit, self._lease))
        self._own_egress = lambda: proxy.decisions
        try:
            with proxy:
                yield proxy
        finally:
            self._egress = proxy.decisions
            self.stages.reached(self._egress)

    def _use_a_sandbox(self, plan: Plan, proxy: "EgressProxy | None") -> Outcome:
        self._lease.check()
        batch = self._claim.job.mapped
        sandbox = self._runtime_pool.pool.take(plan.shape, plan.share, one_shot=True, batch=batch)
        reusable = False
        self._meter.start(
            lambda: Reading(sandbox.consumed().cpu_seconds), memory_mb=plan.shape.memory_mb
        )
        try:
            self._lease.guard(sandbox, networked=proxy is not None)
            self._lease.check()
            task = self._task_for(plan, self.stages.sandbox_ready(sandbox.warm), proxy)
            with self._running_in(sandbox):
                outcome = exchange.run(sandbox, task, self)
            reusable = outcome.status in (Status.SUCCEEDED, Status.FAILED)
            return outcome
        finally:
            self._meter.stop()
            self._lease.guard(None)
            self._runtime_pool.pool.give_back(
                sandbox, reusable=reusable and not self._lease.stopped
            )

    def _task_for(self, plan: Plan, trace: dict[str, str], proxy: "EgressProxy | None") -> Task:
        env = trace | plan.spec.env
        if not proxy:
            return make_task(self._claim, plan, env)
        network = {"egress": proxy.serve, "trust": proxy.trust, "network_files": proxy.files}
        return make_task(self._claim, plan, {**env, **proxy.env}, **network)

    @contextmanager
    def _running_in(self, sandbox: Sandbox) -> Iterator[None]:
        """Notes the action's peak of memory, and raises if the host let its sandbox down."""
        suspended_before = sandbox.suspended()
        try:
            yield
        except (InvalidAction, SandboxStartError):  # Either may be the work of a full disk.
            sandbox.verify()
            raise
        self._peak_bytes = sandbox.consumed().peak_memory_bytes
        self._suspended = sandbox.suspended() - suspended_before
        sandbox.verify()

    def _session_facts(self) -> dict[str, Any]:
        """Gives what the ledger is told of the job's session with the ending."""
        return {}

    def _finish(self, outcome: Outcome, used: Used) -> Status:
        seconds, plan = self.stages.seconds, self._plan
        report = self._attempt_output.report(
            outcome,
            suspended=round(self._suspended, 2),
            image=(plan and plan.image.digest) or None,
            egress=self._egress,
            shared_kernel=bool(self._began and plan and plan.share),
            usage=used.usage(),
            start=seconds.get("start", 0),
            run=seconds.get("run", 0),
            collect=seconds.get("collect", 0),
        )
        return self._claim.finish(
            outcome.status,
            report,
            began=self._began,
            exit_code=outcome.exit_code,
            error=outcome.error,
            excused=self._excused or self._lease.excused,
            log=self._attempt_output.log.rest(),
            move=self._move,
            used=used,
            first=self._context.audit.flush,
            # The result is worth more than the slot, which is of no use without Redis anyway.
            patience=math.inf,
            **self._session_facts(),
        )
