"""The route that streams a job's output as it is written."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response

from goldcage_servers.gateway.deps import Fleet, Who, own_stub
from goldcage_servers.gateway.events import position_after
from goldcage_servers.gateway.followers import Followers
from goldcage_servers.gateway.streaming import stream

router = APIRouter(tags=["jobs"])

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
    request: Request,
    id: str,
    caller: Who,
    gateway: Fleet,
    follow: Annotated[bool, Query(description="Go on until the job ends.")] = True,
    last_event_id: Annotated[str, Header(alias="Last-Event-ID", description="Resume here.")] = "",
) -> Response:
    """Streams a job's output as server-sent events."""
    await own_stub(gateway, caller, id)
    if not hasattr(state := request.app.state, "followers"):
        state.followers = Followers(gateway)
    followers: Followers = state.followers
    events = followers.events(caller.tenant, id, position_after(last_event_id), follow)
    # A stream may be idle for hours, so only what waits to be read is counted.
    return await stream(events, "text/event-stream", {"X-Accel-Buffering": "no"}, holds=0)
