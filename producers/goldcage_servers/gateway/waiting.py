"""Lets a route wait for any or all of many jobs, with no thread held."""

from collections.abc import Sequence

from starlette.requests import Request

from goldcage.server_api import Call, Deadline
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.status import Status
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.state import Gateway


def seen_by(caller: Caller) -> str | None:
    """Gives the tenant whose things the caller may see, or None if it sees all."""
    return None if caller.operator else caller.tenant


async def until_finished(
    gateway: Gateway,
    caller: Caller,
    request: Request,
    job_ids: Sequence[str],
    deadline: Deadline,
    *,
    any_one: bool = False,
) -> dict[str, Status]:
    """Waits for jobs, and gives the states of those that the caller may see."""
    backend, tenant = gateway.backend(caller.tenant), seen_by(caller)

    def states(inbox: Inbox) -> Call[dict[str, Status]]:
        found = yield from backend.wait_for_states(
            job_ids, deadline, inbox, tenant=tenant, any_one=any_one
        )
        yield found

    return await gateway.one(states, request, deadline)
