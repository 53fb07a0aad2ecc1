"""Takes an action's files from the agent, checking every name, size and count again."""

from collections.abc import Iterator

from goldcage_core.contract.options import MAX_STORED_BYTES
from goldcage_workers.agent_link.channel import Broken, Channel, printable
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.guest import patterns, protocol

PATIENCE = 60.0
"""Seconds that the sandbox may keep the host waiting in all, and more for what it delivers."""

_SECONDS_A_BYTE = 1 / (256 << 10)
_SECONDS_A_FILE = 0.02
_REASONS = {
    protocol.MISSING: "no such file was written",
    protocol.LINK: "it is a symbolic link; only regular files are returned",
    protocol.SPECIAL: "it is a pipe, socket or device; only regular files are returned",
    protocol.TOO_LARGE: "it is too large; a job's files may hold {limit:,} bytes together",
    protocol.TOO_MANY: f"it matches too many files; a job may return {protocol.MAX_FILES:,}",
    protocol.BAD_NAME: "its name is too long, is not UTF-8, or has a control character",
    protocol.UNREADABLE: "it could not be read",
    protocol.SHRANK: "it shrank while it was being read",
}
_CUT_SHORT = "the sandbox ended before this could be collected"


class _Shrank(Exception):
    """Raised when a session's background process cut the file short."""


class Collection:
    """Receives one action's output files, and notes why any did not come."""

    def __init__(self, channel: Channel, task: Task, sink: Sink) -> None:
        self._channel = channel
        self._task = task
        self._sink = sink
        self._patience = PATIENCE
        self._allowance = task.max_file_bytes
        self._unread = 0
        self._seen: set[str] = set()
        self._delivered: set[str] = set()
        self.errors: dict[str, str] = {}
        self.skipped: list[str] = []

    def receive(self) -> bool:
        """Passes the files to the sink.

        Returns whether the agent kept to the protocol until the end.
        """
        try:
            room = protocol.MAX_FILES + len(self._task.outputs)
            while room >= 0:
                kind, payload = self._next()
                room -= kind != protocol.SKIPPED
                if kind == protocol.DONE:
                    return True
                if kind == protocol.FILE:
                    self._take(int.from_bytes(payload[:8], "big"), payload[8:])
                elif kind == protocol.NO_FILE and self._task.outputs and payload[1:]:
                    self._note(payload[0], payload[1 : 1 + protocol.MAX_NAME_BYTES])
                elif kind == protocol.SKIPPED and len(self.skipped) < protocol.MAX_SKIPPED:
                    self.skipped.append(printable(payload[: protocol.MAX_NAME_BYTES]))
                else:
                    break
        except Broken:
            pass
        self.abandon()
        return False

    def abandon(self) -> None:
        """Records an error for each output that may not have arrived whole."""
        for pattern in self._task.outputs:
            if pattern not in self._delivered:
                self.errors.setdefault(pattern, _CUT_SHORT)

    def _next(self) -> tuple[int, bytes]:
        # Only the wait is counted: a slow sink is not the sandbox's fault.
        began = self._channel.now()
        try:
            return self._channel.receive(began + self._patience)
        finally:
            self._patience -= self._channel.now() - began

    def _note(self, reason: int, name: bytes) -> None:
        if reason not in _REASONS:
            raise Broken("the sandbox broke the protocol")
        if printable(name) not in self._delivered:
            self.errors[printable(name)] = _REASONS[reason].format(limit=self._task.max_file_bytes)

    def _take(self, size: int, raw: bytes) -> None:
        name = protocol.safe_name(raw)
        if name is None or name in self._seen or size > self._allowance:
            raise Broken("the sandbox offered a file that it should have refused")
        # Counted as waiting, so that names which are slow to match cannot hold the host.
        began = self._channel.now()
        if not any(patterns.matches(pattern, name) for pattern in self._task.outputs):
            raise Broken("the sandbox offered a file that was not asked for")
        self._patience += _SECONDS_A_FILE - (self._channel.now() - began)
        self._seen.add(name)
        self._allowance -= size
        self._unread = size
        try:
            if size > MAX_STORED_BYTES:
                self.errors[name] = f"it is too large; a file may hold {MAX_STORED_BYTES:,} bytes"
            else:
                self._sink.file(name, self._content())
            for _ in self._content():
                pass
        except _Shrank:
            self.errors[name] = _REASONS[protocol.SHRANK]
        self._delivered.add(name)

    def _content(self) -> Iterator[bytes]:
        """Gathers small frames, so that a sandbox cannot choose how often the sink is called."""
        piece = bytearray()
        while self._unread:
            kind, data = self._next()
            if kind == protocol.NO_FILE and data[:1] == bytes([protocol.SHRANK]):
                raise _Shrank
            if kind != protocol.DATA or not 0 < len(data) <= self._unread:
                raise Broken("the sandbox sent a file of the wrong size")
            self._unread -= len(data)
            self._patience += len(data) * _SECONDS_A_BYTE
            piece += data
            if len(piece) >= protocol.MAX_PAYLOAD or not self._unread:
                yield bytes(piece)
                piece.clear()
