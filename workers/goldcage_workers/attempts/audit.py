"""What an attempt leaves in the audit log."""

import logging
from collections.abc import Sequence
from typing import Any

from goldcage_core.audit import AuditEntry, AuditLog, Staged
from goldcage_core.contract.options import USUAL_USER
from goldcage_core.contract.result import EgressDecision, Usage
from goldcage_core.contract.status import Status
from goldcage_core.errors import GoldcageError
from goldcage_core.ledger.records import Record
from goldcage_workers.agent_link.task import Outcome
from goldcage_workers.attempts.plan import Plan
from goldcage_workers.images.store import Image

log = logging.getLogger(__name__)


class AttemptAudit:
    """Writes an attempt's audit entries, from the facts as they become known.

    Each entry raises if it cannot be written. The two that every job has are staged first, so
    that jobs which begin or end together share a write.
    """

    def __init__(self, audit: AuditLog, job: Record) -> None:
        self._audit, self._job = audit, job
        self._began: Staged | None = None
        self._facts: dict[str, Any] = {
            "job_id": job.id,
            "attempt": len(job.attempts),
            "tenant": job.tenant,
            "digest": job.digest,
            "input_bytes": job.input_bytes,
            "kind": job.kind,
            "risk": job.risk,
            "trace_id": job.trace_id,
        }
        if job.session or job.op:
            self._facts |= {"session": job.session, "op": job.op}
        if job.snapshot:
            self._facts |= {"snapshot": job.snapshot, "resumes": job.resumes}
        if job.carried:
            self._facts |= {"carried": True}

    def judged(self, policy_digest: str, profile: str | None) -> None:
        self._facts |= {"policy": policy_digest, "profile": profile}

    def planned(self, plan: Plan) -> None:
        self._facts |= {
            "reasons": plan.decision.reasons,
            "tools": plan.decision.tools,
            "user": plan.spec.user if plan.spec.user != USUAL_USER else None,
            "image": plan.image.name if plan.image.digest else None,
            "image_digest": plan.image.digest or None,
            "runtime": self._job.attempts[-1].runtime,
            "shared_kernel": plan.share is not None,
        }

    def builds(self, image: Image) -> None:
        """Names the image that a build makes. It has a digest once it is published."""
        self._facts |= {"image": image.name, "image_digest": image.digest or None}

    def restored(self, memory_lost: str | None) -> None:
        self._facts |= {"memory_lost": memory_lost}

    def saved(self, snapshot_id: str) -> None:
        """Names the snapshot that the job took."""
        self._facts |= {"snapshot": snapshot_id}

    def carried(self, usage: Usage) -> None:
        """Records that the job has left with its session, and will end on another worker."""
        self._audit.record(AuditEntry(event="carried", usage=usage, **self._facts))

    def stage_began(self) -> Staged:
        self._began = self._began or self._audit.stage(AuditEntry(event="began", **self._facts))
        return self._began

    def began(self) -> None:
        staged, self._began = self.stage_began(), None
        self._audit.confirm(staged)

    def egress(self, decision: EgressDecision) -> None:
        self._audit.record(AuditEntry(event="egress", **self._facts, egress=(decision,)))

    def port(self, number: int, via: str, policy_digest: str, denial: str | None) -> None:
        """Records that a port of the job's session is about to be opened, or was refused."""
        facts = self._facts | {"policy": policy_digest, "port": number, "via": via}
        self._audit.record(AuditEntry(event="port", denial=denial, **facts))

    def dropped(self, reason: str) -> None:
        """Records that the ending which is on record did not become the job's."""
        self._audit.record(
            AuditEntry(event="dropped", **self._facts, status=Status.LOST, reason=reason)
        )

    def stage_sent_up(self, risk: str, reason: str) -> Staged:
        facts = self._facts | {"risk": risk, "reasons": [reason]}
        return self._audit.stage(AuditEntry(event="sent_up", **facts))

    def stage_ended(
        self, outcome: Outcome, egress: Sequence[EgressDecision], usage: Usage
    ) -> Staged:
        ending: dict[str, Any] = {
            "status": outcome.status,
            "exit_code": outcome.exit_code,
            "denial": outcome.error if outcome.status == Status.DENIED else None,
            "egress": egress,
            "usage": usage,
        }
        return self._audit.stage(AuditEntry(event="ended", **self._facts, **ending))

    def session_ended(
        self, state: str, reason: str | None, egress: Sequence[EgressDecision], usage: Usage
    ) -> None:
        """Records the end of the session that the job opened.

        `egress` is what no step has reported, and `usage` what no step has counted.
        """
        ending: dict[str, Any] = {"session_state": state, "reason": reason, "egress": egress}
        self._audit.record(AuditEntry(event="session_ended", usage=usage, **self._facts, **ending))

    def session_left(
        self, how: str, reason: str | None, egress: Sequence[EgressDecision], usage: Usage
    ) -> None:
        """Records that the session has left this worker and lives on, as `session_ended` does."""
        ending: dict[str, Any] = {"session_state": how, "reason": reason, "egress": egress}
        self._audit.record(AuditEntry(event="session_left", usage=usage, **self._facts, **ending))


class _Forgiving:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if unrecorded := isinstance(error, GoldcageError):
            log.error("the ending is not in the audit log", extra={"cause": str(error)})
        return unrecorded


if_it_can_be_recorded = _Forgiving
"""What has happened cannot be undone, so a log that fails here costs the job nothing."""
