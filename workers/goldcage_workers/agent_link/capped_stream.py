"""Keeps the head and tail of an action's stream, and counts what falls between them."""

import codecs

from goldcage_core.contract.result import Cut, Stream
from goldcage_workers.agent_link.carrying import StreamState
from goldcage_workers.agent_link.channel import Broken
from goldcage_workers.agent_link.task import Sink

MAX_COUNT = 2**53 - 1
"""The largest count that every reader of JSON can hold. An agent may claim any."""

_PIECE = 1 << 18
_CONTINUATIONS = bytes(range(0x80, 0xC0))


class CappedStream:
    """Passes on a stream's head at once, and holds its tail until the end.

    UTF-8 text is cut between characters. Anything else keeps exactly its two halves.
    """

    def __init__(self, name: Stream, cap: int, sink: Sink) -> None:
        self.name = name
        self.joined_late = False
        """Whether the agent has counted output toward the cap that this never saw."""
        self._sink = sink
        self._head_room = cap // 2
        self._tail_size = cap - cap // 2
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._is_text = True
        self._passed = self._dropped = 0
        self._unfinished = b""
        """The head's last bytes, while they are only the start of a character."""
        self._tail = bytearray()

    @property
    def cut(self) -> Cut | None:
        """What was dropped. Ask after `finish`."""
        size = min(self._dropped, MAX_COUNT)
        return Cut(offset=self._passed, size=size) if size else None

    def state(self) -> StreamState:
        return StreamState(
            head_room=self._head_room,
            is_text=self._is_text,
            passed=self._passed,
            dropped=self._dropped,
            unfinished=self._unfinished,
            tail=bytes(self._tail),
        )

    def take_up(self, state: StreamState) -> None:
        self._head_room, self._is_text = state.head_room, state.is_text
        self._passed, self._dropped = state.passed, state.dropped
        self._unfinished, self._tail = state.unfinished, bytearray(state.tail)
        self._decoder.setstate((state.unfinished, 0))

    def add(self, data: bytes) -> None:
        if head := data[: self._head_room]:
            self._head_room -= len(head)
            fresh = self._unfinished + head
            self._unfinished = self._decoder.getstate()[0] if self._still_text(head) else b""
            self._pass_on(fresh[: len(fresh) - len(self._unfinished)])
        self._tail += data[len(head) :]
        self._drop(len(self._tail) - self._tail_size)

    def skip(self, count: int) -> None:
        """Hears that the agent dropped `count` bytes here, as it may once the cap is passed."""
        if not (count and (self._dropped or self.joined_late)):
            raise Broken("the sandbox broke the protocol")
        self._head_room = 0
        self._drop(len(self._tail))
        self._dropped += count

    def finish(self) -> None:
        if self._dropped:
            self._cut_between_characters()
        self._pass_on(self._unfinished)
        for at in range(0, len(self._tail), _PIECE):
            self._sink.output(self.name, bytes(self._tail[at : at + _PIECE]))

    def _cut_between_characters(self) -> None:
        start = self._tail[:3]
        orphans = len(start) - len(start.lstrip(_CONTINUATIONS))
        self._decoder.reset()
        places = range(orphans, len(self._tail), _PIECE)
        if self._is_text and all(self._still_text(self._tail[at : at + _PIECE]) for at in places):
            self._drop(orphans)
            self._dropped += len(self._unfinished)
            self._unfinished = b""

    def _still_text(self, data: bytes | bytearray) -> bool:
        if self._is_text:
            try:
                self._decoder.decode(data)
            except UnicodeDecodeError:
                self._is_text = False
        return self._is_text

    def _drop(self, count: int) -> None:
        if count > 0:
            del self._tail[:count]
            self._dropped += count

    def _pass_on(self, data: bytes) -> None:
        if data:
            self._passed += len(data)
            self._sink.output(self.name, data)
