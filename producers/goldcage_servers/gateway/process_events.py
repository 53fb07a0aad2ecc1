"""A process's output as server-sent events. An event's id is the count of each stream's bytes."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from functools import partial

from goldcage.server_api import Call, Deadline, Route, Sleep, process_output
from goldcage_core.contract.http import problems
from goldcage_core.contract.inbox import Inbox
from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.result import STREAMS, LogChunk
from goldcage_core.errors import GoldcageError, InvalidAction
from goldcage_servers.gateway.events import event
from goldcage_servers.gateway.followers import HEARTBEAT
from goldcage_servers.gateway.state import Gateway

Counts = tuple[int, int]


def since_of(text: str, field: str) -> Counts | None:
    """Reads where output is to start. None is now."""
    if found := re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})", text):
        return process_output.counts_of((int(found[1]), int(found[2])))
    if text not in ("start", "now"):
        raise InvalidAction("must be start, now, or an event's id, such as 120-0", field=field)
    return process_output.counts_of(text)


async def events(
    gateway: Gateway, route: Route, since: Counts | None, follow: bool
) -> AsyncGenerator[bytes, None]:
    """Yields one stream. What may pass, as a gateway's stop does, leaves it without a last word."""
    with gateway.streams.counted(gateway.visit.account):
        since = since or await gateway.one(partial(process_output.written, route))
        yield f"retry: 1000\nid: {since[0]}-{since[1]}\n\n".encode()
        try:
            async with aclosing(gateway.drive(partial(_texts, route, since, follow))) as texts:
                async for text in texts:
                    yield text.encode()
                    if gateway.closing:
                        return
        except GoldcageError as error:
            if not error.retryable:
                yield event("problem", problems.from_error(error)).encode()


def _texts(route: Route, since: Counts, follow: bool, inbox: Inbox) -> Call[str]:
    """Puts the output into words, on the thread that reads it."""
    counts, quiet = list(since), Deadline(HEARTBEAT)
    with closing(process_output.read(route, since, follow, False, inbox)) as output:
        for each in output:
            if isinstance(each, LogChunk):
                counts[STREAMS.index(each.stream)] += each.dropped + len(each.data)
                said = {
                    "offset": each.offset,
                    "dropped": each.dropped,
                    "data": to_content(each.data),
                }
                yield event(each.stream, said, f"{counts[0]}-{counts[1]}")
                quiet.restart()
            elif isinstance(each, Sleep):
                if quiet.passed:
                    yield ":\n\n"
                    quiet.restart()
                yield quiet.sleep(each.seconds)
    yield event("end", {"status": route.jobs.state(route.job_id)})
