"""Turns a job's record into the summary that callers and operators see."""

from goldcage_core.contract.job_summary import JobSummary, Webhook
from goldcage_core.contract.times import moment, moment_if
from goldcage_core.ledger.records import Record
from goldcage_core.ledger.stubs import Stub


def summarize(job: Record | Stub) -> JobSummary:
    """Makes a job's summary. A status that only a later release knows keeps its text."""
    sent = job.delivery
    return JobSummary(
        id=job.id,
        job_id=job.id,
        status=job.state,
        dead=job.dead,
        risk=job.risk,
        kind=job.kind,
        op=job.op,
        pid=job.pid,
        tty=job.terminal is not None,
        session=job.session,
        tenant=job.tenant,
        key=job.key,
        labels=job.labels,
        attempts=job.tries if isinstance(job, Stub) else len(job.attempts),
        exit_code=job.exit_code,
        error=job.error,
        webhook=Webhook(state=sent.state, tries=sent.tries, at=moment_if(sent.at), error=sent.error)
        if sent
        else None,
        parent=job.parent,
        child=job.child,
        created_at=moment(job.created),
        finished_at=moment_if(job.finished),
        expires_at=moment_if(job.expires),
    )
