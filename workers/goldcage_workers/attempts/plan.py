"""What this worker's own policy makes of a job, whatever the producer's said."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from goldcage_core.contract import build_jobs
from goldcage_core.contract.operations import Start
from goldcage_core.contract.options import MAX_FILE_BYTES, MIB, USUAL_CWD, within
from goldcage_core.contract.status import Risk
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_core.ledger.content.overflow import required
from goldcage_core.ledger.images import builds
from goldcage_core.ledger.jobs.claim import Claim
from goldcage_core.ledger.jobs.queues import (
    BASE,
    is_saved,
    may_be_own,
    no_tools,
    own_queue,
    queue_for,
    saved_at,
)
from goldcage_core.ledger.records import Spec
from goldcage_core.ledger.sessions import processes
from goldcage_core.ledger.snapshots import binding
from goldcage_core.ledger.snapshots.records import SnapshotRecord
from goldcage_core.policy import Decision, Policy
from goldcage_core.policy.output_room import output_room
from goldcage_workers.agent_link.sandbox import Shape
from goldcage_workers.agent_link.task import Task
from goldcage_workers.attempts.own_image import claimed_image, snapshots_image
from goldcage_workers.images import tool_lists
from goldcage_workers.images.packed import fills_own_folders
from goldcage_workers.images.store import Image
from goldcage_workers.pools.runtime_pool import RuntimePool
from goldcage_workers.runtimes.base import Runtime

TOO_NEW = "the job is from a newer Goldcage; upgrade the workers"


class Misplaced(InvalidAction):
    """The policy allows the job, but in another queue."""

    def __init__(self, reason: str, risk: Risk, queue: str) -> None:
        super().__init__(reason)
        self.destination = risk, queue


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How a job is to run on this worker."""

    decision: Decision
    spec: Spec
    """Within the limits that the decision lowered, and with the room for output that it gets."""
    source: bytes
    image: Image
    """As it was built, before any tool list narrowed it."""
    shape: Shape
    share: str | None
    """Jobs with the same value may take turns in one sandbox."""
    bases: Sequence[str] = ()
    """The operator's images that `image` is, or was made from."""
    snapshot: SnapshotRecord | None = None
    """What its sandbox is restored from. For a resume, that is the session's saved state."""


@contextmanager
def understood() -> Iterator[None]:
    """Ends the attempt with a clear error if what it reads of its job is beyond this release."""
    try:
        yield
    except ValueError:
        raise GoldcageError(TOO_NEW) from None


def place(claim: Claim, spec: Spec, decision: Decision, runtime: Runtime) -> None:
    """Raises `Misplaced` if the decision needs a higher risk than this runtime's."""
    if runtime.risk.below(decision.risk):
        reason = f"raised to {decision.risk} by the worker's policy: {decision.risk_cause}"
        own = claim.own or claim.job.op == build_jobs.OP
        queue = own_queue(decision.risk) if own else queue_for(spec, decision)
        if is_saved(claim.job.queue):
            queue = saved_at(decision.risk, claim.job.queue)
        raise Misplaced(reason, decision.risk, queue)


def _snapshot_of(claim: Claim, spec: Spec) -> SnapshotRecord | None:
    """Gives the snapshot that the job starts from. One that names any never starts empty."""
    job = claim.job
    if claim.snapshot or not (job.snapshot or spec.snapshot):
        return claim.snapshot
    if job.resumes:
        raise InvalidAction("its saved state is gone")
    raise InvalidAction(
        f"{spec.snapshot!r} was deleted, or expired, while the job waited", field="snapshot"
    )


def judge(
    claim: Claim, spec: Spec, policy: Policy, runtime: Runtime
) -> tuple[Decision, Spec, bytes]:
    """Gives the decision, the spec within its limits, and the script. Raises `InvalidAction`."""
    job = claim.job
    if job.stored_inputs:
        required(claim.connection, job.id)
    source = b"".join(claim.inputs.read(spec.source))
    # Exactly the jobs whose command this worker never runs.
    operation = job.opens_session or bool(job.session and job.op not in (None, Start.name))
    if job.op == build_jobs.OP:
        decision = builds.decide(spec, source, policy, job.tenant)
    elif job.op == Start.name:
        decision = processes.decide(spec, source, policy, job.tenant)
        spec = processes.as_judged(spec, policy)
    elif snapshot := _snapshot_of(claim, spec):
        spec = binding.held_to(spec, snapshot)
        decision = binding.judge(
            spec, snapshot, policy, job.tenant, text=source, operation=operation
        )
    else:
        decision = policy.decide(spec, tenant=job.tenant, text=source, operation=operation)
    if claim.own and not decision.snapshot:
        decision = builds.with_bases(
            decision, claim.own.bases, spec, source, policy, tenant=job.tenant, operation=operation
        )
    place(claim, spec, decision, runtime)
    if runtime.runs_wasm != (spec.kind == "wasm"):
        raise InvalidAction(f"{runtime.name} does not run {spec.kind} actions")
    limits = decision.limits
    # The producer's ceiling may be the lower one, and room was found for no more than that.
    if job.memory_mb < limits.get("memory_mb", spec.memory_mb):
        limits = limits | {"memory_mb": job.memory_mb}
    if job.output_room and (room := output_room(policy, spec, job.tenant, source, job.output_room)):
        limits = limits | {"max_output": room}
    return decision, spec.model_copy(update=limits) if limits else spec, source


def max_file_bytes(claim: Claim, spec: Spec) -> int:
    """Says how much the job may return. Its disk bounds it, or sparse files fill the store."""
    return max(MAX_FILE_BYTES, spec.disk_mb * MIB if claim.connection.objects else 0)


def cwd_of(spec: Spec) -> str:
    return USUAL_CWD if spec.cwd == USUAL_CWD else within(USUAL_CWD, spec.cwd)


def make_task(claim: Claim, plan: Plan, env: Mapping[str, str], **more: Any) -> Task:
    """Describes the job's action to its sandbox. `env` has all of its variables."""
    spec, read = plan.spec, claim.inputs.read
    return Task(
        kind=spec.kind,
        source=plan.source,
        args=(*spec.argv, *spec.args),
        env=env,
        stdin=partial(read, spec.stdin) if spec.stdin else None,
        files={name: partial(read, part) for name, part in spec.files.items()},
        modes=spec.modes,
        unpack=spec.unpack,
        outputs=(*spec.outputs, *(f"{name}/" for name in dict.fromkeys(spec.output_folders))),
        user=spec.user,
        cwd=cwd_of(spec),
        shell_name=spec.shell_name or "",
        interpreter_name=spec.interpreter_name or "",
        timeout=spec.timeout,
        cpu_timeout=spec.cpu_timeout,
        max_output=spec.max_output,
        max_file_bytes=max_file_bytes(claim, spec),
        **more,
    )


def shape_of(spec: Spec, image: Image) -> Shape:
    return Shape(
        image=image,
        memory_mb=spec.memory_mb,
        cpus=spec.cpus,
        disk_mb=spec.disk_mb,
        max_processes=spec.max_processes,
    )


def _needs_no_layer(spec: Spec, image: Image) -> bool:
    """Says whether the action would find the same in a shared sandbox, which has no layer."""
    return f"{cwd_of(spec)}/".startswith(f"{USUAL_CWD}/") and not fills_own_folders(image)


def make_plan(claim: Claim, spec: Spec, policy: Policy, runtime_pool: RuntimePool) -> Plan:
    """Plans the job, or raises `InvalidAction` if it may not run here."""
    job, runtime = claim.job, runtime_pool.runtime
    decision, spec, source = judge(claim, spec, policy, runtime)
    images = runtime_pool.images
    bases = [decision.image]
    snapshot = claim.snapshot if decision.snapshot else None
    if snapshot and snapshot.own_image:
        whole, bases = snapshots_image(snapshot, images), snapshot.bases
    elif claim.own and may_be_own(spec, decision):
        if decision.tools is not None:
            raise no_tools(decision.image)
        whole, bases = claimed_image(claim, images, decision.image), claim.own.bases
    elif decision.image == BASE:
        whole = runtime.usual_image(images)
    else:
        whole = images.get(decision.image)
    if runtime.runs_wasm != (whole.kind == "wasm"):
        raise InvalidAction(
            f"{whole.name!r} is a {whole.kind} image, which {runtime.name} cannot run"
        )
    tools = decision.tools
    shares = job.share and policy.share_kernel and runtime.shares_kernel and not snapshot
    shares = shares and _needs_no_layer(spec, whole)
    return Plan(
        decision=decision,
        spec=spec,
        source=source,
        image=whole,
        shape=shape_of(spec, whole if tools is None else tool_lists.narrow(images, whole, tools)),
        bases=bases,
        snapshot=snapshot,
        # By profile too: an action must not inherit a kernel from one that had other grants.
        share=f"{job.tenant}:{job.share}:{spec.profile}" if shares else None,
    )
