"""A job's log as server-sent events. Each one's id holds all that is needed to go on from it."""

import json
import re

from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.result import LogChunk
from goldcage_core.ledger.content.log_cursor import START, LogPosition
from goldcage_servers.gateway.problems import Problem

_HELD = r"((?:[0-9a-f]{2}){0,3})"
_ID = re.compile(rf"([0-9]{{1,4}})-([0-9]{{1,10}})-{_HELD}-{_HELD}")


def event(name: str, data: object, event_id: str | None = None) -> str:
    """Writes an event. Its JSON is one line of ASCII, so no output can end it or forge another."""
    return (
        f"id: {event_id}\n" if event_id else ""
    ) + f"event: {name}\ndata: {json.dumps(data)}\n\n"


def output_event(chunk: LogChunk, after: LogPosition) -> str:
    """Writes a chunk of output as an event, whose id is the position after it."""
    event_id = "-".join((str(after.attempt), str(after.offset), *map(bytes.hex, after.held)))
    return event(chunk.stream, {"attempt": chunk.attempt, "data": to_content(chunk.data)}, event_id)


def position_after(event_id: str) -> LogPosition:
    """Reads an event's id. An empty one means the start of the log."""
    if not event_id:
        return START
    if not (found := _ID.fullmatch(event_id)):
        raise unknown_event()
    attempt, offset, *held = found.groups()
    return LogPosition(int(attempt), int(offset), tuple(map(bytes.fromhex, held)))


def unknown_event() -> Problem:
    """Makes the refusal of a Last-Event-ID that no gateway gave for this job."""
    return Problem(422, "Last-Event-ID: is not the id of one of this job's events")
