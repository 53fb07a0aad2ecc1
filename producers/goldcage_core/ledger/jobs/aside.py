"""Jobs that stepped aside instead of starting: the words for why, and calling them back."""

from collections.abc import Sequence

from goldcage_core.ledger.records import Record
from goldcage_core.ledger.redis.connection import RedisConnection

_WHY = {
    "sessions": "the {risk} workers hold all the sessions that they may; close one, or add workers",
    "session_share": (
        "its tenant holds its share of a {risk} worker's sessions; close one, or add workers"
    ),
    "memory_share": (
        "its memory_mb of {memory:,} does not fit in its tenant's share of a {risk} worker; "
        "it starts when the tenant's other jobs or sessions end"
    ),
    "larger_worker": "it is waiting for a {risk} worker that has its memory_mb of {memory:,}",
    "too_large": (
        "its memory_mb of {memory:,} is more than any {risk} worker has; "
        "ask for less, or add a larger worker"
    ),
}
OVER_SHARE = ("memory_share", "session_share")


def why_aside(job: Record) -> str | None:
    """Says what the job lacked when a worker last looked at it, if that is worth saying."""
    words = _WHY.get(job.aside or "")
    return words and words.format(risk=job.risk, memory=job.memory_mb)


def recall(connection: RedisConnection, job_ids: Sequence[str]) -> None:
    """Queues again, ahead of their time, those of the jobs that still stand aside."""
    connection.script("recall", ids=list(job_ids), patience=0)


def recall_fitting(connection: RedisConnection, queues: Sequence[str], most_memory_mb: int) -> None:
    """Queues again the jobs that were too large for every worker, as far as they fit this one."""
    while connection.script("recall", queues=list(queues), most=most_memory_mb, patience=0)[0]:
        pass
