"""Reads many jobs' states at once, for a caller who may see only one tenant's."""

from collections.abc import Sequence
from typing import NamedTuple

from goldcage_core.contract import tolerance
from goldcage_core.contract.status import Status
from goldcage_core.ledger.redis.connection import RedisConnection, milliseconds
from goldcage_core.ledger.sessions.records import LOOK_AT_STEP

PAGE = 250
DIGEST = 8
"""As in scripts/_batches.lua."""


class States(NamedTuple):
    """What one look at many jobs found."""

    of: dict[str, Status]
    """A job that is gone, or is another tenant's, is left out."""
    look_in: float
    """Seconds after which one may have ended with no wake-up."""


def read_states(
    connection: RedisConnection,
    job_ids: Sequence[str],
    tenant: str | None,
    channel: str | None = None,
    longest: float = 0,
) -> States:
    """Reads the jobs' states. `channel` is then woken when an unfinished one changes.

    A waiter is told to look again after `longest` seconds at most.
    """
    found: dict[str, Status] = {}
    soonest = longest
    for at in range(0, len(job_ids), PAGE):
        (answer,) = connection.script(
            "states",
            ids=job_ids[at : at + PAGE],
            tenant=tenant,
            channel=channel,
            longest=milliseconds(longest),
            look_at_step=milliseconds(LOOK_AT_STEP),
        )
        for job_id, state in dict(answer["states"]).items():
            found[job_id] = tolerance.status(state, finished=job_id in answer["finished"])
        soonest = min(soonest, answer["look_in"] / 1000)
    return States(found, soonest)


def batch_length(connection: RedisConnection, tenant: str, name: str) -> int:
    """Estimates how many actions a named batch has been given."""
    batch = connection.key("batch", f"{tenant}:{name}")
    marks = connection.call(lambda redis: redis.strlen(f"{batch}:done"))
    return marks // DIGEST + connection.call(lambda redis: redis.hlen(f"{batch}:jobs"))
