"""A job's output as it is written."""

import time
from collections.abc import AsyncGenerator
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from goldcage.server_api import OUTAGE_PAUSE, unserved
from goldcage_core.errors import Unavailable
from goldcage_core.ledger.jobs.results import LogPage
from goldcage_servers.gateway.deps import Fleet, Who, own_job
from goldcage_servers.gateway.events import Cursor, event
from goldcage_servers.gateway.state import Gateway
from goldcage_servers.gateway.streaming import stream

router = APIRouter(tags=["jobs"])

HEARTBEAT = 15.0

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
    """Server-sent events."""
    await own_job(gateway, caller, id)
    events = _events(gateway, id, Cursor(last_event_id), follow)
    return await stream(events, "text/event-stream", {"X-Accel-Buffering": "no"})


async def _events(
    gateway: Gateway, job_id: str, cursor: Cursor, follow: bool
) -> AsyncGenerator[bytes, None]:
    results, channel = gateway.ledger.results, gateway.listener.channel if follow else None

    def read() -> tuple[LogPage, str]:
        page = results.log(job_id, cursor.attempt, cursor.offset, channel, 0.03)
        last = not page.more and (page.finished or not follow)
        # Whatever can fail comes before the cursor moves.
        status = results.standing(job_id).job.state if last else None
        events = list(cursor.feed(page.attempt, page.data))
        if status:
            events += cursor.flush() if page.finished else ()
            if status.final and not page.finished:  # It ended just now, and may have written more.
                return page.model_copy(update={"more": True}), "".join(events)
            events.append(event("end", {"status": status}))
        return page, "".join(events)

    with gateway.waiter() as waiter, gateway.listening(job_id, waiter):
        page, text = await gateway.call(read)
        text, told, sent = "retry: 1000\n\n" + text, False, 0.0
        while True:
            done = not page.more and (page.finished or not follow)
            lacking = unserved(page.risk, page.queue, page.pool) if page.queued else None
            if lacking and not (told or done):
                text, told = text + event("waiting", {"waiting_for": lacking}), True
            if text or time.monotonic() - sent >= HEARTBEAT - 1:
                yield (text or ":\n\n").encode()
                sent = time.monotonic()
            if done or gateway.closing:
                return
            if not page.more:
                # A queue deadline passes silently when no reaper runs.
                due = page.deadline_in if page.queued and page.deadline_in else None
                await waiter.wait(min(HEARTBEAT, (due + 1) / 1000) if due else HEARTBEAT)
            try:
                page, text = await gateway.call(read)
            except Unavailable:
                if not follow:
                    raise
                page, text = page.model_copy(update={"more": True}), ""
                await waiter.wait(OUTAGE_PAUSE)
