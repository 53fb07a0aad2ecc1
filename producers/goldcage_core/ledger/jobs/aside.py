"""Puts into words why a job stepped aside instead of starting."""

from goldcage_core.ledger.records import Record


def why_aside(job: Record) -> str | None:
    """Says what the job lacked when a worker last looked at it, if that is worth saying."""
    if job.aside == "sessions":
        return (
            f"the {job.risk} workers hold all the sessions that they may; close one, or add workers"
        )
    return None
