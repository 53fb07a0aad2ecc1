"""A job as JSON. schemas.py describes these shapes."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote

from goldcage_core.contract.result import STREAMS, Files
from goldcage_core.contract.times import moment
from goldcage_core.ledger.jobs.results import Recorded, Standing
from goldcage_core.ledger.records import Record
from goldcage_servers.gateway.answers import Output
from goldcage_servers.gateway.schemas import JobSummary, Webhook


def job_view(found: Recorded | Standing) -> dict[str, Any]:
    return finished_view(found) if isinstance(found, Recorded) else unfinished_view(found)


def finished_view(found: Recorded) -> dict[str, Any]:
    """Files are in it if they came with the result, and are linked if they are larger."""
    job_id = found.result.job_id
    long = {str(stream): Output(job_id, stream) for stream in STREAMS} if found.unread else {}
    if found.complete:
        return {"id": job_id, **found.result.to_json(), **long}
    links = {
        name: {
            "url": f"/v1/jobs/{job_id}/files/{quote(name, errors='replace')}",
            "size": part.size,
            "sha256": part.sha256,
        }
        for name, part in found.report.files.items()
    }
    return {"id": job_id, **replace(found.result, files=Files()).to_json(), **long, "files": links}


def unfinished_view(standing: Standing) -> dict[str, Any]:
    job = standing.job
    return {
        "id": job.id,
        "status": job.state,
        "risk": job.risk,
        "trace_id": job.trace_id,
        "waiting_for": standing.waiting_for(),
        "no_pool": standing.no_pool,
        "expires_in": standing.expires_in,
    }


def summary(job: Record) -> JobSummary:
    """It leaves out the webhook's URL, which may hold a token."""
    sent = job.delivery
    return JobSummary(
        id=job.id,
        status=job.state,
        risk=job.risk,
        kind=job.kind,
        tenant=job.tenant,
        key=job.key,
        labels=job.labels,
        session=job.session,
        op=job.op,
        created_at=moment(job.created),
        finished_at=moment(job.finished) if job.finished else None,
        expires_at=moment(job.expires) if job.expires else None,
        attempts=len(job.attempts),
        exit_code=job.exit_code,
        error=job.error,
        dead=job.dead,
        parent=job.parent,
        child=job.child,
        webhook=Webhook(**sent.model_dump() | {"at": sent.at and moment(sent.at)})
        if sent
        else None,
    )
