"""The answers to a session's read, write and list, with every size and count checked again."""

import time
from collections.abc import Iterator

from goldcage_core.contract.session_files import CONTENT
from goldcage_core.contract.status import Status
from goldcage_workers.agent_link.channel import Broken, Channel
from goldcage_workers.agent_link.task import Outcome, Sink, Task
from goldcage_workers.guest import protocol

KINDS = ("read", "write", "list")
PATIENCE = 120.0
"""Seconds that the sandbox may keep the host waiting in all."""


class _Failed(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


class Answer:
    def __init__(self, channel: Channel, task: Task) -> None:
        self._channel = channel
        self._task = task
        self._patience = PATIENCE

    def receive(self, sink: Sink) -> Outcome:
        entries: list[tuple[str, str, int]] = []
        try:
            if self._task.kind == "read":
                content = self._content()
                sink.file(CONTENT, content)
                for _ in content:
                    pass
            else:
                for payload in self._frames(protocol.ENTRY):
                    if self._task.kind != "list" or len(entries) == protocol.MAX_FILES:
                        raise Broken("the sandbox broke the protocol")
                    entries.append(_entry(payload))
        except _Failed as failure:
            return Outcome(status=Status.FAILED, exit_code=1, errno=failure.number)
        return Outcome(status=Status.SUCCEEDED, exit_code=0, entries=tuple(sorted(entries)))

    def _content(self) -> Iterator[bytes]:
        """Gathers small frames, so that a sandbox cannot choose how often the sink is called."""
        room, piece = self._task.max_file_bytes, bytearray()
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
            began = time.monotonic()
            kind, payload = self._channel.receive(began + self._patience)
            self._patience -= time.monotonic() - began
            if kind == wanted:
                yield payload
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
