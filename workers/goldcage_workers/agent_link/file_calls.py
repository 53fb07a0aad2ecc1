"""Asks a session's agent for a file operation, and checks every size and count of its answer."""

from collections.abc import Iterator
from typing import Any

from goldcage_core.contract import operation_jobs
from goldcage_core.contract.content import pieces
from goldcage_core.contract.operations import FileOperation, List, Read, Write
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.channel import Broken, Channel, Refused, printable
from goldcage_workers.agent_link.task import Outcome, Sink
from goldcage_workers.guest import protocol

PATIENCE = 120.0
"""Seconds that the sandbox may keep the host waiting in all."""


class _Failed(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


class FileCall:
    """One operation's exchange with the agent. No read gives more than `max_bytes`."""

    def __init__(self, channel: Channel, operation: FileOperation[Any], max_bytes: int) -> None:
        self._channel, self._operation, self._max_bytes = channel, operation, max_bytes
        if isinstance(operation, Read) and operation.limit is not None:
            self._max_bytes = min(max_bytes, operation.limit)
        self._patience = PATIENCE

    @property
    def request(self) -> tuple[str, bytes, int]:
        """The values of the `CALL` frame that begins it."""
        return self._operation.name, exchange.encode(self._operation.path), self._max_bytes

    def input_frames(self) -> Iterator[bytes]:
        """Yields the frames that follow the request."""
        if isinstance(self._operation, Write):
            yield from exchange.data_frames(pieces(self._operation.content))
            yield protocol.frame(protocol.LOADED)

    def receive(self, sink: Sink) -> Outcome:
        """Reads the answer. What a `Read` gives goes to the sink as it comes."""
        entries: list[tuple[str, str, int]] = []
        try:
            if isinstance(self._operation, Read):
                content = self._content()
                sink.file(operation_jobs.CONTENT, content)
                for _ in content:
                    pass
            else:
                for payload in self._frames(protocol.ENTRY):
                    if not isinstance(self._operation, List) or len(entries) == protocol.MAX_FILES:
                        raise Broken("the sandbox broke the protocol")
                    entries.append(_entry(payload))
        except _Failed as failure:
            return Outcome(status=Status.FAILED, exit_code=1, errno=failure.number)
        return Outcome(status=Status.SUCCEEDED, exit_code=0, entries=tuple(sorted(entries)))

    def _content(self) -> Iterator[bytes]:
        """Gathers small frames, so that a sandbox cannot choose how often the sink is called."""
        room, piece = self._max_bytes, bytearray()
        for data in self._frames(protocol.DATA):
            if not data or (room := room - len(data)) < 0:
                raise Broken("the sandbox sent a file of the wrong size")
            piece += data
            if len(piece) >= protocol.MAX_PAYLOAD:
                yield bytes(piece)
                piece.clear()
        if piece:
            yield bytes(piece)

    def _frames(self, wanted: int) -> Iterator[bytes]:
        while True:
            # Only the wait is counted: a slow sink is not the sandbox's fault.
            began = self._channel.now()
            kind, payload = self._channel.receive(began + self._patience)
            self._patience -= self._channel.now() - began
            if kind == wanted:
                yield payload
            elif kind == protocol.REFUSED:
                raise Refused(printable(payload[:500]))
            elif kind != protocol.DONE or len(payload) != 1:
                raise Broken("the sandbox broke the protocol")
            elif payload[0]:
                raise _Failed(payload[0])
            else:
                return


def _entry(payload: bytes) -> tuple[str, str, int]:
    name = payload[9:]
    plain = name not in (b"", b".", b"..") and b"/" not in name and b"\0" not in name
    if not plain or len(name) > 255 or payload[0] >= len(protocol.ENTRY_KINDS):
        raise Broken("the sandbox listed what no folder could hold")
    size = int.from_bytes(payload[1:9], "big")
    return name.decode(errors="backslashreplace"), protocol.ENTRY_KINDS[payload[0]], size
