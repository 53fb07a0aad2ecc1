"""A job's log as server-sent events. Each one's id holds all that is needed to go on from it."""

import json
import re
from collections.abc import Iterator

from goldcage_core.contract.json_bytes import to_content
from goldcage_core.contract.result import STREAMS
from goldcage_core.ledger.content.log import LogReader, WholeCharacters
from goldcage_core.ledger.content.reader import PIECE
from goldcage_servers.gateway.problems import Problem

_HELD = r"((?:[0-9a-f]{2}){0,3})"
_ID = re.compile(rf"([0-9]{{1,4}})-([0-9]{{1,10}})-{_HELD}-{_HELD}")


def event(name: str, data: object, event_id: str | None = None) -> str:
    """The JSON is one line of ASCII, so no output can end an event or forge one."""
    return (
        f"id: {event_id}\n" if event_id else ""
    ) + f"event: {name}\ndata: {json.dumps(data)}\n\n"


def _not_ours() -> Problem:
    return Problem(422, "Last-Event-ID: is not the id of one of this job's events")


class Cursor:
    """A place in the log: the attempt, the offset, and each stream's unfinished character."""

    def __init__(self, last_id: str = "") -> None:
        if not (found := _ID.fullmatch(last_id or "0-0--")):
            raise _not_ours()
        self.attempt, self._reader = int(found[1]), LogReader()
        self._reader.offset = int(found[2])
        # The store gives whole pieces, so the first read starts at the start of one.
        self._skip = self._reader.offset % PIECE
        self._streams = {stream: WholeCharacters() for stream in STREAMS}
        for characters, held in zip(self._streams.values(), found.groups()[2:], strict=True):
            characters.held = bytes.fromhex(held)

    @property
    def offset(self) -> int:
        """Where to read next."""
        return self._reader.offset - self._skip

    def feed(self, attempt: int, data: bytes) -> Iterator[str]:
        """`data` is the log from `offset`, or from its start if `attempt` is a new one."""
        if attempt != self.attempt:
            yield from self.flush()
            self.attempt, self._reader, self._skip = attempt, LogReader(), 0
        data, self._skip = data[self._skip :], max(0, self._skip - len(data))
        try:
            for stream, content in self._reader.feed(data):
                if whole := self._streams[stream].feed(content):
                    yield self._event(stream, whole)
        except IndexError:  # The offset was not an entry's.
            raise _not_ours() from None

    def flush(self) -> Iterator[str]:
        """The characters that were never finished."""
        for stream, characters in self._streams.items():
            if data := characters.held:
                characters.held = b""
                yield self._event(stream, data)

    def _event(self, stream: str, data: bytes) -> str:
        held = "-".join(characters.held.hex() for characters in self._streams.values())
        place = f"{self.attempt}-{self._reader.consumed}-{held}"
        return event(stream, {"attempt": self.attempt, "data": to_content(data)}, place)
