"""Writes a job as JSON, with its result or why it has none. schemas.py describes these shapes."""

from dataclasses import replace
from typing import Any
from urllib.parse import quote

from goldcage_core.contract.result import STREAMS, Files
from goldcage_core.contract.status import Risk, Status
from goldcage_core.ledger.jobs.intake import Receipt
from goldcage_core.ledger.jobs.results import Recorded, Standing, unserved
from goldcage_servers.gateway.answers import Output


def job_view(found: Recorded | Standing) -> dict[str, Any]:
    """Writes a job, finished or not."""
    return finished_view(found) if isinstance(found, Recorded) else unfinished_view(found)


def finished_view(found: Recorded) -> dict[str, Any]:
    """Writes a result. Files are in it if they came with it, and are linked if they are larger."""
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
    """Writes where an unfinished job stands."""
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


def accepted_view(job_id: str, risk: Risk, receipt: Receipt) -> dict[str, Any]:
    """Writes a job that Redis accepted and cannot be asked about. Its id must get back."""
    return {
        "id": job_id,
        "status": Status.QUEUED,
        "risk": risk,
        "trace_id": None,
        "waiting_for": "the gateway cannot reach Redis",
        "no_pool": unserved(risk, receipt.queue, receipt.pool),
        "expires_in": None,
    }
