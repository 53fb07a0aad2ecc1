"""Takes an action's files from the agent, checking every name, size and count again."""

import re
from collections.abc import Iterator
from itertools import filterfalse

from goldcage_core.contract.options import MAX_STORED_BYTES
from goldcage_core.contract.result import archive_name
from goldcage_workers.agent_link.channel import Broken, Channel, printable
from goldcage_workers.agent_link.task import Sink, Task
from goldcage_workers.guest import patterns, protocol

PATIENCE = 60.0
"""Seconds that the sandbox may keep the host waiting in all, and more for what it delivers."""

SECONDS_A_BYTE = 1 / (256 << 10)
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
    protocol.NO_FOLDER: "no such folder was made; it must not be a file or a link",
}
_CUT_SHORT = "the sandbox ended before this could be collected"


class _Withdrawn(Exception):
    """Raised when the agent gives up on what it was sending, as on a file that was cut short."""

    def __init__(self, reason: int) -> None:
        self.reason = reason


def why_left_out(reason: int, limit: int) -> str:
    """Puts one of the protocol's reasons into words. `limit` is on a job's files together."""
    if reason not in _REASONS:
        raise Broken("the sandbox broke the protocol")
    return _REASONS[reason].format(limit=limit)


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
        self.modes: dict[str, str] = {}
        self.errors: dict[str, str] = {}
        self.skipped: list[str] = []

    def receive(self) -> bool:
        """Passes the files to the sink.

        Returns whether the agent kept to the protocol until the end.
        """
        if not self._task.outputs:  # Then DONE comes unasked.
            return self._receive()
        with self._channel.turn():
            self._channel.post(protocol.COLLECT)
            return self._receive()

    def _receive(self) -> bool:
        try:
            room = protocol.MAX_FILES + len(self._task.outputs)
            while room >= 0:
                kind, payload = self._next()
                room -= kind != protocol.SKIPPED
                if kind == protocol.DONE:
                    return True
                if kind == protocol.FILE and payload.endswith(b"/"):
                    self._take_folder(payload[8:].decode(errors="replace"))
                elif kind == protocol.FILE:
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
        why = why_left_out(reason, self._task.max_file_bytes)
        if printable(name) not in self._delivered:
            self.errors[printable(name)] = why

    def _take_folder(self, output: str) -> None:
        if output not in self._task.outputs or output in self._seen:
            raise Broken("the sandbox offered a folder that was not asked for")
        name, content = archive_name(output), self._archive()
        try:
            if name in self._seen:
                self.errors[output] = f"it would come back as {name!r}, which is an output too"
            else:
                self._sink.file(name, content)
            for _ in content:
                pass
        except _Withdrawn as withdrawn:
            self.errors[output] = why_left_out(withdrawn.reason, self._task.max_file_bytes)
        self._seen |= {output, name}
        self._delivered.add(output)

    def _archive(self) -> Iterator[bytes]:
        """Takes content whose size is not known ahead."""
        size, piece = 0, bytearray()
        while True:
            kind, data = self._next()
            if kind == protocol.NO_FILE and data:
                raise _Withdrawn(data[0])
            if kind != protocol.DATA or len(data) > self._allowance:
                raise Broken("the sandbox sent a folder of the wrong size")
            self._allowance -= len(data)
            self._patience += len(data) * SECONDS_A_BYTE
            size += len(data)
            piece += data
            if size > MAX_STORED_BYTES:
                piece.clear()
            elif len(piece) >= protocol.MAX_PAYLOAD or (piece and not data):
                yield bytes(piece)
                piece.clear()
            if not data:
                break
        if size > MAX_STORED_BYTES:
            raise _Withdrawn(protocol.TOO_LARGE)

    def _take(self, size: int, raw: bytes) -> None:
        raw, has_mode, mode = raw.partition(b"\0")
        name = protocol.safe_name(raw)
        if has_mode and not re.fullmatch(b"[0-7]{3}", mode):
            name = None
        if name is None or name in self._seen or size > self._allowance:
            raise Broken("the sandbox offered a file that it should have refused")
        # Counted as waiting, so that names which are slow to match cannot hold the host.
        began = self._channel.now()
        asked = filterfalse(patterns.is_whole_folder, self._task.outputs)
        if not any(patterns.matches(pattern, name) for pattern in asked):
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
                if mode:
                    self.modes[name] = mode.decode()
            for _ in self._content():
                pass
        except _Withdrawn:
            self.errors[name] = _REASONS[protocol.SHRANK]
        self._delivered.add(name)

    def _content(self) -> Iterator[bytes]:
        """Gathers small frames, so that a sandbox cannot choose how often the sink is called."""
        piece = bytearray()
        while self._unread:
            kind, data = self._next()
            if kind == protocol.NO_FILE and data[:1] == bytes([protocol.SHRANK]):
                raise _Withdrawn(protocol.SHRANK)
            if kind != protocol.DATA or not 0 < len(data) <= self._unread:
                raise Broken("the sandbox sent a file of the wrong size")
            self._unread -= len(data)
            self._patience += len(data) * SECONDS_A_BYTE
            piece += data
            if len(piece) >= protocol.MAX_PAYLOAD or not self._unread:
                yield bytes(piece)
                piece.clear()
