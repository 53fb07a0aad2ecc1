"""Saves a live session, for whichever of its causes."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, Literal

from goldcage_core.ledger.snapshots.records import SnapshotFacts
from goldcage_core.policy.tenants import Allowance
from goldcage_workers.attempts.stages import Stages
from goldcage_workers.sessions.live_session import LiveSession
from goldcage_workers.snapshots.store import Saved

Cause = Literal["snapshot", "durable", "pause", "idle", "deadline", "move"]
OnSave = Callable[[str, bool, float], object]
"""Hears each save's cause, whether it succeeded, and its seconds."""


def save(
    session: LiveSession,
    cause: Cause,
    allowance: Allowance,
    stages: Stages,
    on_save: OnSave,
    *,
    no_memory: str | None = None,
    check: Callable[[], object] = bool,
) -> Saved:
    """Stores the session's state, for the caller to commit. Raises `GoldcageError`.

    For a pause or a move, the sandbox is then gone. `check` is called at the instant that is
    saved, and may raise. After any failure the session goes on, unless `why_over` says otherwise.
    """
    assert session.saver
    leaving = cause not in ("snapshot", "durable")

    def describe() -> tuple[SnapshotFacts, Mapping[str, Any]]:
        check()
        own = {
            "processes": dict(session.noted),
            "streams": session.processes.notes() if leaving else None,
        }
        return _facts(session, cause), own

    began, saved = time.monotonic(), None
    with ExitStack() as stack:
        stack.callback(lambda: on_save(cause, saved is not None, time.monotonic() - began))
        stack.enter_context(stages.saving(cause))
        stack.enter_context(session.lease.untimed())
        if leaving:
            session.leaving = True
            stack.callback(_carry_on, session)
            session.processes.interrupt()
        saved = session.saver.save(
            describe, allowance, hidden=cause != "snapshot", leaving=leaving, no_memory=no_memory
        )
    return saved


def _carry_on(session: LiveSession) -> None:
    if not session.left:
        session.leaving = False
        session.processes.carry_on()


def _facts(session: LiveSession, cause: Cause) -> SnapshotFacts:
    plan, claim, runtime = session.plan, session.lease.claim, session.runtime
    origin, own = plan.snapshot, claim.own
    image_record = origin.image_record if origin else own and own.image
    return SnapshotFacts.model_validate(
        {
            "tenant": claim.job.tenant,
            "session": session.id,
            "parent": session.last_snapshot,
            "risk": runtime.risk,
            "runtime": runtime.name,
            "image": plan.decision.image,
            "profile": plan.spec.profile,
            "memory_mb": plan.shape.memory_mb,
            "cpus": plan.shape.cpus,
            "disk_mb": plan.shape.disk_mb,
            "max_processes": plan.shape.max_processes,
            "user": plan.spec.user,
            "cwd": session.kept.setup.cwd,
            "memory": runtime.checkpoints,
            "moving": cause == "move",
            "other_user": session.grant.other_user,
            "own_image": bool(image_record),
            "image_record": image_record or None,
            "bases": list(plan.bases) if image_record else [],
        }
    )
