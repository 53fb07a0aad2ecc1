"""Asks a session's agent for a file operation, and checks every size and count of its answer."""

import errno
import json
import os
from collections.abc import Iterator
from itertools import chain
from typing import Any

from goldcage_core.contract import operation_jobs
from goldcage_core.contract.content import pieces
from goldcage_core.contract.operations import (
    MAX_WALK_BYTES,
    Download,
    FileOperation,
    List,
    MakeFolder,
    Move,
    Read,
    Remove,
    Stat,
    StopInterpreter,
    Upload,
    Walk,
    Write,
)
from goldcage_core.contract.status import Status
from goldcage_core.explain import quote
from goldcage_workers.agent_link import exchange
from goldcage_workers.agent_link.channel import Broken, Channel, Refused, printable
from goldcage_workers.agent_link.collection import SECONDS_A_BYTE, why_left_out
from goldcage_workers.agent_link.descriptions import described, is_a_name, text_of, walked
from goldcage_workers.agent_link.task import Outcome, Sink
from goldcage_workers.guest import protocol
from goldcage_workers.guest.session import moving

PATIENCE = 120.0
"""Seconds that the sandbox may keep the host waiting in all, and more for an archive's bytes."""

_ABOUT_A_TREE = {
    errno.ETIME: f"It took over {moving.LONGEST} s, so use a step for it",
    errno.EINVAL: "It is `/`, ends in `.` or `..`, or would go inside itself",
    errno.ESTALE: "Another process moved a folder meanwhile",
}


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
        if isinstance(operation, Remove | Move):  # A move that fails walks its tree three times.
            self._patience += 3 * moving.LONGEST
        self._said = b""
        """What a short answer holds."""
        self._named: dict[str, str] = {}

    @property
    def request(self) -> tuple[str, bytes, int, list[bytes]]:
        """The values of the `CALL` frame that begins it."""
        operation = self._operation
        path, *others = map(exchange.encode, (operation.path, *_other_words(operation)))
        return operation.name, path, self._max_bytes, others

    def input_frames(self) -> Iterator[bytes]:
        """Yields the frames that follow the request."""
        if isinstance(self._operation, Write | Upload):
            yield from exchange.data_frames(pieces(self._operation.content))
            yield protocol.frame(protocol.LOADED)

    def receive(self, sink: Sink, cwd: str) -> Outcome:
        """Reads the answer. What a `Read`, a `Download` or a `Walk` gives goes to the sink."""
        entries: list[tuple[str, str, int]] = []
        try:
            if isinstance(self._operation, Read | Download):
                content = self._content()
                sink.file(operation_jobs.CONTENT, content)
                for _ in content:
                    pass
            elif isinstance(self._operation, Walk):
                sink.file(operation_jobs.CONTENT, pieces(self._walk(self._operation, cwd)))
            elif isinstance(self._operation, Stat | MakeFolder | Move):
                for payload in self._frames(protocol.DATA):
                    if self._said or not payload:
                        raise Broken("the sandbox broke the protocol")
                    self._said = payload
            else:
                for payload in self._frames(protocol.ENTRY):
                    if not isinstance(self._operation, List) or len(entries) == protocol.MAX_FILES:
                        raise Broken("the sandbox broke the protocol")
                    entries.append(_entry(payload))
        except _Failed as failure:
            fault = self._fault(failure.number)
            said = {operation_jobs.FAULT: fault} if fault else {}
            return Outcome(
                status=Status.FAILED, exit_code=1, errno=failure.number, file_errors=said
            )
        listed = tuple(sorted(entries))
        return Outcome(
            status=Status.SUCCEEDED,
            exit_code=0,
            entries=listed,
            file_errors=self._named,
            value=self._value(),
        )

    def _value(self) -> str | None:
        if isinstance(self._operation, Stat):
            return described(self._said).model_dump_json()
        return json.dumps(bool(self._said)) if isinstance(self._operation, MakeFolder) else None

    def _fault(self, number: int) -> str | None:
        """Says what the errno alone would not."""
        if isinstance(self._operation, Upload) and number == errno.EBADMSG:
            return f"What was sent {protocol.NOT_A_TAR}"
        if isinstance(self._operation, Download) and number == errno.EFBIG:
            return (
                f"Its archive would be over {self._max_bytes >> 20:,} MiB; download a part of it. "
                "With GOLDCAGE_STORE set, the limit is twice the session's disk_mb, up to 5 GiB"
            )
        if isinstance(self._operation, Walk) and number == errno.E2BIG:
            return (
                f"It has over {protocol.MAX_FILES:,} entries, or over {MAX_WALK_BYTES >> 20} MiB "
                "of descriptions; walk a part of it, or give a lower depth"
            )
        has_attributes = isinstance(self._operation, Write) and self._operation.attributes
        if has_attributes and number == errno.EOPNOTSUPP:
            return "Its content is written, but its file system keeps no extended attributes"
        why = os.strerror(number)
        if isinstance(self._operation, Remove | Move):
            why = _ABOUT_A_TREE.get(number, why)
        if (
            isinstance(self._operation, Remove)
            and number == errno.ENOTEMPTY
            and not self._operation.recursive
        ):
            why += "; give recursive=True to remove what it holds too"
        for name in self._named:
            why += f", at {quote(name, 200)} in the folder"
            break
        if isinstance(self._operation, Move):
            to = quote(self._operation.destination, 200)
            why += (
                f"; it is whole at {to}, but was not all removed"
                if self._said
                else f", in moving it to {to}"
            )
        return None if why == os.strerror(number) else why

    def _walk(self, walk: Walk, cwd: str) -> bytes:
        """Gives the entries as a JSON array. Past its limit, it still hears the agent out."""
        entries, size = [], 1
        for entry in walked(self._frames(protocol.ENTRY), walk, cwd):
            if size <= MAX_WALK_BYTES:
                entries.append(entry.model_dump_json().encode())
                size += len(entries[-1]) + 1
        if size > MAX_WALK_BYTES:
            raise _Failed(errno.E2BIG)
        return b"[%s]" % b",".join(entries)

    def _content(self) -> Iterator[bytes]:
        """Gathers small frames, so that a sandbox cannot choose how often the sink is called."""
        room, piece = self._max_bytes, bytearray()
        for data in self._frames(protocol.DATA):
            if not data or (room := room - len(data)) < 0:
                raise Broken("the sandbox sent a file of the wrong size")
            if isinstance(self._operation, Download):
                self._patience += len(data) * SECONDS_A_BYTE
            piece += data
            if len(piece) >= protocol.MAX_PAYLOAD:
                yield bytes(piece)
                piece.clear()
        if piece:
            yield bytes(piece)

    def _frames(self, wanted: int) -> Iterator[bytes]:
        on_a_tree = isinstance(self._operation, Upload | Download | Remove | Move)
        names = protocol.MAX_SKIPPED if on_a_tree else 0
        while True:
            # Only the wait is counted: a slow sink is not the sandbox's fault.
            began = self._channel.now()
            kind, payload = self._channel.receive(began + self._patience)
            self._patience -= self._channel.now() - began
            if kind == wanted:
                yield payload
            elif kind == protocol.NO_FILE and payload[1:] and (names := names - 1) >= 0:
                name = printable(payload[1 : 1 + protocol.MAX_NAME_BYTES])
                self._named[name] = why_left_out(payload[0], self._max_bytes)
            elif kind == protocol.REFUSED:
                raise Refused(printable(payload[:500]))
            elif kind != protocol.DONE or len(payload) != 1:
                raise Broken("the sandbox broke the protocol")
            elif payload[0]:
                raise _Failed(payload[0])
            else:
                return


def _other_words(operation: FileOperation[Any]) -> tuple[str, ...]:
    match operation:
        case Download(without=without):
            return without
        case Move(destination=destination):
            return (destination,)
        case Walk(depth=depth):
            return (str(depth),)
        case Write(attributes=attributes) if attributes is not None:
            return ("attributes", *chain(*attributes.items()))
        case StopInterpreter(called=name):
            return (name or "",)
        case Stat(follow=True):
            return ("follow",)
        case Remove(recursive=True):
            return ("recursive",)
    return ()


def _entry(payload: bytes) -> tuple[str, str, int]:
    name = payload[9:]
    if not is_a_name(name) or payload[0] >= len(protocol.ENTRY_KINDS):
        raise Broken("the sandbox listed what no folder could hold")
    size = int.from_bytes(payload[1:9], "big")
    return text_of(name), protocol.ENTRY_KINDS[payload[0]], size
