"""Asks for room in Redis and the store (scripts/_room.lua), and puts a lack of it into words."""

from collections.abc import Callable
from typing import Any

from goldcage_core.contract.options import MIB
from goldcage_core.errors import Overloaded, QuotaExceeded, Unavailable
from goldcage_core.ledger.redis.connection import RedisConnection
from goldcage_core.patience import Source, Wait
from goldcage_core.policy.tenants import Allowance

_MEND = "delete jobs, uploads, snapshots or images, or shorten `keep`"
_WAITS_FOR = {
    "redis": "Redis has no room for what it may write; `goldcage storage` shows who holds it",
    "redis_share": f"its tenant holds its share of Redis's memory; {_MEND}",
    "store": "the store has no room for its files; `goldcage storage` shows who holds it",
    "store_share": f"its tenant holds its share of the store; {_MEND}",
    "max_stored": f"its tenant may come to store more than its max_stored_mb; {_MEND}",
}


def limits(connection: RedisConnection, allowance: Allowance | None = None) -> dict[str, Any]:
    """Gives the arguments by which a script judges whether a tenant may store more."""
    most = allowance and allowance.max_stored_mb
    return {
        "store": connection.objects is not None,
        "max_memory": connection.settings.max_redis_memory,
        "max_stored": most * MIB if most else None,
    }


def no_room(lack: str, what: str, tenant: str, allowance: Allowance, share: float) -> Overloaded:
    """Makes the refusal of a job or a file. `share` is the setting `max_redis_memory`."""
    if lack == "redis":
        return Overloaded(
            f"{what} would take Redis past {share:.0%} of its memory; "
            "try again later, shorten `keep`, or give Redis more"
        )
    if lack == "store":
        return Overloaded(f"the store has no room for {what}; try again later, or give it more")
    most = {
        "redis_share": "its share of Redis's memory",
        "store_share": "its share of the store",
        "max_stored": f"the {allowance.max_stored_mb or 0:,} MiB that the policy lets it store",
    }[lack]
    return QuotaExceeded(f"{what} would take tenant {tenant!r} past {most}; {_MEND}")


def why_starved(aside: str | None) -> str | None:
    """Says why a job waits for room, if that is why it stepped aside."""
    return f"it is waiting for room: {_WAITS_FOR[aside]}" if aside in _WAITS_FOR else None


def when_there_is_room(place: str, seconds: float, attempt: Callable[[], str]) -> str:
    """Makes an attempt's write until its outcome is not `full`, and gives the outcome."""
    if (outcome := attempt()) != "full":
        return outcome
    full = Unavailable(f"{place} has no room for the job's output; free some, or give it more")
    with Wait(Source("room", place, seconds, lambda: full)) as wait:
        while outcome == "full":
            wait.failed(full)
            outcome = attempt()
    return outcome
