"""Waiting for any or all of many jobs, with no thread held."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Annotated

from fastapi import Query
from starlette.requests import Request

from goldcage.server_api import OUTAGE_PAUSE, Deadline
from goldcage_core.contract.http import ids
from goldcage_core.contract.status import Status
from goldcage_core.errors import Unavailable
from goldcage_core.ledger.jobs.states import read_states
from goldcage_servers.gateway.callers import Caller
from goldcage_servers.gateway.settings import MAX_WAIT
from goldcage_servers.gateway.state import Gateway

MANY = 64
GATHER = 0.0002
"""Seconds for each of many jobs that an ending waits for others, as each look costs as much."""
LONGEST_GATHER = 0.05

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT, description="Seconds to wait for the end.")]
SUBMISSION = {
    "parameters": [
        {
            "name": ids.HEADER,
            "in": "header",
            "description": "Any random text. A request that repeats it makes nothing twice.",
            "schema": {"type": "string"},
        }
    ]
}
ONCE = {
    "parameters": [
        *SUBMISSION["parameters"],
        {
            "name": "Idempotency-Key",
            "in": "header",
            "description": "The same key and request give the same jobs.",
            "schema": {"type": "string"},
        },
    ]
}


def seen_by(caller: Caller) -> str | None:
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
    """The states of those that the caller may see, when it is time or the gateway stops."""
    channel = gateway.listener.channel if deadline.left else None
    states: dict[str, Status] = {}
    unfinished, due = set(job_ids), set[str]()
    wanted, look_again = len(unfinished), Deadline(0)
    with gateway.waiter(request) as waiter, ExitStack() as stack:
        for job_id in unfinished if channel else ():
            stack.enter_context(gateway.listening(job_id, waiter))
        while True:
            whole = look_again.passed or deadline.passed
            due = set(unfinished) if whole else due | unfinished.intersection(waiter.inbox.take())
            try:
                found = await gateway.call(
                    read_states, gateway.ledger.connection, list(due), seen_by(caller), channel
                )
            except Unavailable:
                if deadline.passed or gateway.closing:
                    raise
                await waiter.wait(deadline.sleep(OUTAGE_PAUSE).seconds)
                continue
            if whole:
                look_again = Deadline(found.look_in)
            for job_id in due.difference(found.of):
                states.pop(job_id, None)
            states |= found.of
            unfinished -= {each for each in due if each not in found.of or found.of[each].final}
            enough = len(unfinished) < wanted if any_one else not unfinished
            if enough or not wanted or deadline.passed or gateway.closing:
                return states
            await waiter.wait(deadline.sleep(look_again.left).seconds)
            if len(unfinished) >= MANY:
                await asyncio.sleep(min(GATHER * len(unfinished), LONGEST_GATHER, deadline.left))
            due = set()
