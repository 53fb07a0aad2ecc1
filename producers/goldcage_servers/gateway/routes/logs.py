"""The route that streams a job's output as it is written."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing, suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from goldcage.server_api import Call, LogUpdate, RedisBackend
from goldcage_core.contract.inbox import Inbox
from goldcage_core.ledger.content.log_cursor import BadPosition, LogPosition
from goldcage_servers.gateway.deps import Fleet, Who, own_job
from goldcage_servers.gateway.events import event, output_event, position_after, unknown_event
from goldcage_servers.gateway.state import Gateway, Stopping
from goldcage_servers.gateway.streaming import stream

router = APIRouter(tags=["jobs"])

HEARTBEAT = 15.0
"""Seconds between the comments that keep an idle stream open."""

_EVENTS = (
    'Events `stdout` and `stderr` hold `{"attempt", "data"}`, where `data` is text or '
    '`{"base64"}`. `waiting` says that no worker serves the job. `end` holds `{"status"}`; '
    "a stream that stops without it should be resumed."
)


@router.get(
    "/v1/jobs/{id}/logs",
    response_class=Response,
    responses={200: {"description": _EVENTS, "content": {"text/event-stream": {}}}},
)
async def get_job_logs(
    id: str,
    caller: Who,
    gateway: Fleet,
    follow: Annotated[bool, Query(description="Go on until the job ends.")] = True,
    last_event_id: Annotated[str, Header(alias="Last-Event-ID", description="Resume here.")] = "",
) -> Response:
    """Streams a job's output as server-sent events."""
    await own_job(gateway, caller, id)
    backend, start = gateway.backend(caller.tenant), position_after(last_event_id)
    events = _until_stopped(gateway, partial(_events, backend, id, start, follow))
    return await stream(events, "text/event-stream", {"X-Accel-Buffering": "no"})


async def _until_stopped(
    gateway: Gateway, call: Callable[[Inbox], Call[bytes]]
) -> AsyncGenerator[bytes, None]:
    """A stopping gateway leaves the stream without `end`, so that its client resumes it."""
    with suppress(Stopping):
        async with aclosing(gateway.drive(call)) as pieces:
            async for piece in pieces:
                yield piece
                if gateway.closing:
                    return


def _events(
    backend: RedisBackend, job_id: str, start: LogPosition, follow: bool, inbox: Inbox
) -> Call[bytes]:
    """Puts the log's updates into words, on the thread that reads them."""
    opening, told, sent = "retry: 1000\n\n", False, 0.0
    try:
        with closing(backend.log_updates(job_id, follow, inbox, start, HEARTBEAT)) as updates:
            for update in updates:
                if not isinstance(update, LogUpdate):
                    yield update
                    continue
                if update.outage and opening:  # No header has gone, so it can still be refused.
                    raise update.outage
                text, opening = opening + "".join(output_event(*each) for each in update.chunks), ""
                if update.no_pool and not told:
                    text, told = text + event("waiting", {"waiting_for": update.no_pool}), True
                if update.end:
                    text += event("end", {"status": update.end})
                if text or time.monotonic() - sent >= HEARTBEAT - 1:
                    yield (text or ":\n\n").encode()
                    sent = time.monotonic()
    except BadPosition:
        raise unknown_event() from None
