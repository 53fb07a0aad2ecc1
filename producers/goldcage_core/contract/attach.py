"""The messages on a stream that is attached to a process. Nothing here does any I/O.

Each is a kind byte, a length of four bytes, and a payload. The client opens with `Hello`, and may
send more at once. The worker's first message is `Attached` or `Refused`.

A *writer* is one client's run of input and controls, under an id that the client makes up. Its
input is numbered by the byte, and its controls from 1. The worker applies each once, so after a
broken stream the client attaches as the same writer and sends again all that was not `Taken`.
"""

import struct
from dataclasses import dataclass
from typing import Literal, get_args

from goldcage_core.contract.result import Stream

VERSION = 1
MAX_DATA = 64 * 1024
"""The most bytes in one `Input` or `Output`."""
INPUT_WINDOW = 256 * 1024
"""The most input that a writer may have sent and not seen `Taken`."""
WRITER_BYTES = 16

Since = tuple[int, int] | Literal["now"] | None
"""Where output starts: after so many bytes of stdout and of stderr, now, or nowhere."""


class BadMessage(ValueError):
    """The other end broke the protocol, and the stream is of no more use."""


@dataclass(frozen=True)
class Hello:
    """Opens the stream."""

    writer: bytes
    """`WRITER_BYTES` random bytes."""
    since: Since = None
    taken: int = 0
    controls: int = 0
    """With `taken`, the last `Taken` that this writer saw, in case the worker has forgotten it."""
    lossless: bool = False
    """Whether the program waits for this client however long it stalls, as for a pipe's reader."""


@dataclass(frozen=True)
class Input:
    """Bytes for the process's input, at `offset` in all of this writer's."""

    offset: int
    data: bytes


@dataclass(frozen=True)
class CloseStdin:
    """A control that ends the input, once all that came before it has been taken."""

    serial: int


@dataclass(frozen=True)
class Resize:
    """A control that sets the terminal's size. It does not wait behind input."""

    serial: int
    cols: int
    rows: int


@dataclass(frozen=True)
class Signal:
    """A control that signals the process's group. It does not wait behind input."""

    serial: int
    number: int


@dataclass(frozen=True)
class Attached:
    """Says how much the process has written so far, and what `Taken` would say."""

    pid: int
    tty: bool
    stdout: int
    stderr: int
    taken: int
    controls: int
    attempt: int = 1
    """Rises when a durable session goes back to its saved state. Offsets then start again."""


@dataclass(frozen=True)
class Output:
    """Bytes at `offset` in all of that stream's. A jump in the offset is a gap."""

    stream: Stream
    offset: int
    data: bytes


@dataclass(frozen=True)
class Taken:
    """Says how many bytes of this writer's the process has taken, and its last control's serial."""

    count: int
    controls: int


@dataclass(frozen=True)
class InputClosed:
    """Says that the input which has not been `Taken` never will be. Controls still work."""


@dataclass(frozen=True)
class Ended:
    """The last message: the process is over, and all of its output has been sent."""


@dataclass(frozen=True)
class Refused:
    """The last message to a client that broke the protocol, or speaks another version."""

    reason: str


Control = CloseStdin | Resize | Signal
ToWorker = Hello | Input | Control
ToClient = Attached | Output | Taken | InputClosed | Ended | Refused
Message = ToWorker | ToClient

_HEADER = struct.Struct("!BI")
_MAX_PAYLOAD = MAX_DATA + 64
_STREAMS: tuple[Stream, ...] = get_args(Stream)
_NO_OUTPUT, _NOW, _COUNTS = range(3)
# Each message's kind, and the layout of its fixed part. Data or text follows that.
_LAYOUTS: dict[type[Message], tuple[int, struct.Struct]] = {
    Hello: (1, struct.Struct(f"!B{WRITER_BYTES}sBQQQQ?")),
    Input: (2, struct.Struct("!Q")),
    CloseStdin: (3, struct.Struct("!Q")),
    Resize: (4, struct.Struct("!QHH")),
    Signal: (5, struct.Struct("!QB")),
    Attached: (65, struct.Struct("!I?QQQQI")),
    Output: (66, struct.Struct("!?Q")),
    Taken: (67, struct.Struct("!QQ")),
    InputClosed: (68, struct.Struct("")),
    Ended: (69, struct.Struct("")),
    Refused: (70, struct.Struct("")),
}
_KINDS = {kind: (cls, layout) for cls, (kind, layout) in _LAYOUTS.items()}


def encode(message: Message) -> bytes:
    kind, layout = _LAYOUTS[type(message)]
    match message:
        case Hello(writer, since, taken, controls, lossless):
            start = (
                (_COUNTS, *since)
                if isinstance(since, tuple)
                else (_NOW if since else _NO_OUTPUT, 0, 0)
            )
            payload = layout.pack(VERSION, writer, *start, taken, controls, lossless)
        case Input(offset, data):
            payload = layout.pack(offset) + data
        case Output(stream, offset, data):
            payload = layout.pack(_STREAMS.index(stream), offset) + data
        case Refused(reason):
            payload = reason.encode()
        case _:
            payload = layout.pack(*vars(message).values())
    return _HEADER.pack(kind, len(payload)) + payload


class Decoder:
    """Turns one direction's bytes into messages, however they are cut up."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        """Gives the messages that `data` completes. Raises `BadMessage`."""
        self._buffer += data
        messages = []
        while len(self._buffer) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._buffer)
            if kind not in _KINDS:
                raise BadMessage(f"there is no message of kind {kind}")
            if size > _MAX_PAYLOAD:
                raise BadMessage(f"a message holds {size:,} bytes; send {MAX_DATA:,} at most")
            if len(self._buffer) < (end := _HEADER.size + size):
                break
            messages.append(_decode(kind, bytes(self._buffer[_HEADER.size : end])))
            del self._buffer[:end]
        return messages


def _decode(kind: int, payload: bytes) -> Message:
    cls, layout = _KINDS[kind]
    if cls is Hello and payload and payload[0] != VERSION:
        raise BadMessage(
            f"the client speaks version {payload[0]} of the protocol for processes, and the "
            f"worker version {VERSION}; upgrade the older one"
        )
    rest = payload[layout.size :]
    if len(payload) < layout.size or (rest and cls not in (Input, Output, Refused)):
        raise BadMessage(f"{cls.__name__} cannot hold {len(payload):,} bytes")
    fields = layout.unpack_from(payload)
    if cls is Hello:
        _, writer, start, stdout, stderr, *others = fields
        starts: dict[int, Since] = {_NO_OUTPUT: None, _NOW: "now", _COUNTS: (stdout, stderr)}
        if start not in starts:
            raise BadMessage(f"output cannot start at a place of kind {start}")
        return Hello(writer, starts[start], *others)
    if cls is Input:
        return Input(fields[0], rest)
    if cls is Output:
        return Output(_STREAMS[fields[0]], fields[1], rest)
    if cls is Refused:
        return Refused(rest.decode(errors="replace"))
    return cls(*fields)
