"""The frames between host and agent: a kind byte, an id and a length of four bytes each, a payload.

    host                                    agent
    HELLO                               ->
                                        <-  HELLO
    PREPARE (optional)                  ->
                                        <-  READY or FAULT
    TASK, (INPUT, DATA...)..., LOADED   ->
                                        <-  READY, REFUSED or FAULT
    START, then perhaps STOP            ->
                                        <-  (STDOUT | STDERR | DROPPED)..., EXIT
    COLLECT, if the task has outputs    ->
                                        <-  (FILE, DATA... | NO_FILE)..., SKIPPED..., DONE

An input's or a file's name may be followed by a NUL and its mode, in three octal digits. One that
ends in a slash is a folder, whose DATA are a tar archive. As an output such a one has no size: an
empty DATA ends it, or a NO_FILE withdraws it. WITHDRAW may take the place of LOADED or START.
Outside a session, the agent sends the files without waiting for COLLECT.

If the host's settings say that the image's likeness is unknown, the agent's HELLO ends with it.
If the task names a port, the frames of `tunnels` pass both ways between START and EXIT.
After DONE the host may begin again at PREPARE. The host's payloads are `marshal` data. The
agent's are raw bytes in fixed layouts, so the host runs no parser on what a sandbox says.

A sandbox that has run nothing may instead become a session, for good:

    SESSION                             ->
                                        <-  READY, REFUSED or FAULT

Its tasks go as above, but it outlives REFUSED, and EXIT has a third byte, about the variables.
Steps and calls take turns under the id STEPS, which is also a one-shot action's. DEATHS, and a
step's CELL_KINDS, may come before EXIT.

    CALL, and to send: DATA..., LOADED  ->
                                        <-  (DATA | ENTRY)..., NO_FILE..., DONE with an errno byte;
                                            or REFUSED

In a walk, an ENTRY holds what a stat's DATA does; see `session.descriptions`.

A task under any other id is a process, and runs beside them. Its READY has its pid. While it runs
the host may send FEED, and each end gives CREDIT for what it has passed on. The host may also send
SIGNAL and RESIZE, each of which is answered by APPLIED.

The host begins one exchange at a time: a task up to its START, a COLLECT, or a call. The kinds in
AT_ANY_TIME may come in the middle of one. QUIET is answered by QUIET. CONNECT and its tunnel go
under the id PORTS, and it is answered by DONE with an errno byte, under its tunnel's number.

A session is checkpointed while its stream is at rest. Neither end sends between these two pairs:

    FREEZE                              ->
                                        <-  FROZEN
    THAW, with settings if restored     ->
                                        <-  if restored, READY with the running commands' ids

A step's output needs no credit, so nothing is sent of a restored one until the host says ADOPT.

A memory image holds its agent, so later workers speak to it. Raise VERSION with any change that an
earlier agent would not understand; such images then open with their files alone.
"""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

MAGIC = b"goldcage"
VERSION = 5
NONCE_BYTES = 16
HEADER_BYTES = 9
MARSHAL_VERSION = 4

STEPS, PORTS = 0, 0xFFFFFFFF

HELLO = 1  # MAGIC, the version byte and a nonce; from the host, the sandbox's settings follow
PREPARE = 2
READY = 3
FAULT = 4  # why, as text
TASK = 5
INPUT = 6  # SCRIPT, STDIN, a path in /run, or one relative to the working directory
DATA = 7
LOADED = 8
START = 9
STOP = 10
STDOUT = 11
STDERR = 12
EXIT = 13  # the exit code, then 1 if the guest's kernel killed for memory
FILE = 14  # the size in eight bytes, then the name
NO_FILE = 15  # a reason byte, then the name or pattern
DONE = 16
REFUSED = 17  # why no sandbox of this shape could run the task, as text
COLLECT = 18
OPEN = 19  # from the agent only
CARRY = 20
GRANT = 21
FINISH = 22
RESET = 23  # after the tunnel's number, 1 if what it carried was cut short
SESSION = 24
VALUE = 25  # the last expression's repr
FIGURE = 26  # the first piece of a PNG file; the rest follows as DATA
CALL = 27
ENTRY = 28  # a byte that says which of ENTRY_KINDS, the size in eight bytes, then the name
QUIET = 29  # from the agent: 1 if nothing runs in the background
DROPPED = 30  # STDOUT or STDERR, then in eight bytes how many of its bytes are not sent here
OMITTED = 31  # eight bytes each: where the value was cut, by how much, figures and displays unsent
SKIPPED = 32  # a name that a wildcard passed over
WITHDRAW = 33
FEED = 34  # a process's input, or nothing at its end
CREDIT = 35  # a count in four bytes; from the agent, nothing if the process takes no more input
SIGNAL = 36  # its number
RESIZE = 37  # columns and rows, in two bytes each
CONNECT = 38  # the tunnel's number, then the port in two bytes
APPLIED = 39
LAYERS = 40  # a build's call, which goes as a CALL does; see `session.layers`
FREEZE = 41
FROZEN = 42
THAW = 43
ADOPT = 44
DEATHS = 48  # a byte of KILLED_FOR_MEMORY, EARLIER_ENDED and EARLIER_KILLED
DISPLAY = 49  # the first piece of one of a cell's rich outputs; the rest follows as DATA
EXCEPTION = 50  # three sizes of two bytes each, then the name, the message and the traceback
VALUE_DISPLAY = 51  # nothing: the display before it shows the cell's value

CELL_KINDS = (VALUE, FIGURE, DISPLAY, VALUE_DISPLAY, EXCEPTION, DATA, OMITTED)
"""What a session's Python says of a cell, which the agent only passes on."""
_OF_COMMANDS = STOP, COLLECT, FEED, CREDIT, SIGNAL, RESIZE, ADOPT
AT_ANY_TIME = frozenset((*_OF_COMMANDS, QUIET, CONNECT, CARRY, GRANT, FINISH, RESET))

SCRIPT = b"/script"
STDIN = b"/stdin"

MISSING, LINK, SPECIAL, TOO_LARGE, TOO_MANY, BAD_NAME, UNREADABLE, SHRANK, NO_FOLDER = range(9)
NOT_A_TAR = "is not a whole tar archive, or has `..` in a name"
KEPT, LOST_NOW, LOST_EARLIER = range(3)
"""What became of a session's variables."""
KILLED_FOR_MEMORY, EARLIER_ENDED, EARLIER_KILLED = 1, 2, 4
"""During a step: init killed one of its processes for memory; an earlier one ended, or was so."""
MEMORY_IS_SHORT, MEMORY_IS_STILL_SHORT = 10, 12
"""The signals, SIGUSR1 and SIGUSR2, by which the host has a session under gVisor free memory."""
ENTRY_KINDS = ("file", "directory", "link", "other")

MAX_PAYLOAD = 1 << 16
"""For the agent's frames."""
INPUT_WINDOW, OUTPUT_WINDOW, FRAME_COST = 1 << 17, 1 << 17, 128
"""The bytes of a process's streams that may await credit. Each frame of output costs some more."""
MAX_NAME_BYTES = 1024
MAX_FILES = 10_000
"""Files returned and files refused, together; also the entries of a listing."""
MAX_ATTRIBUTES, MAX_ATTRIBUTE_BYTES = 128, 4096
"""Of one file's extended attributes. The bytes are those of their names and values."""
MAX_SKIPPED = 100
MAX_FIGURES = 16
MAX_FIGURE_BYTES = 8 << 20
"""For a step's figures together."""


class Refusal(OSError):
    """Raised when a task cannot run in any sandbox of this shape."""


def frame(kind: int, payload: bytes = b"", number: int = STEPS) -> bytes:
    return (kind << 64 | number << 32 | len(payload)).to_bytes(HEADER_BYTES, "big") + payload


def header(data: bytes | bytearray) -> tuple[int, int, int]:
    """Returns the id, the kind and the payload's length of the frame that `data` begins with."""
    whole = int.from_bytes(data[:HEADER_BYTES], "big")
    return whole >> 32 & 0xFFFFFFFF, whole >> 64, whole & 0xFFFFFFFF


def safe_name(raw: bytes) -> str | None:
    """Returns the name as text, if it is a plain relative path, harmless to store and show."""
    try:
        name = raw.decode()
    except UnicodeDecodeError:
        return None
    if len(raw) > MAX_NAME_BYTES or any(c < " " or "\x7f" <= c <= "\x9f" for c in name):
        return None
    return None if {"", ".", ".."} & set(name.split("/")) else name


def write_all(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(fd, rest) :]


class Link:
    """The agent's end of the stream: one descriptor, or one for each direction."""

    def __init__(self, fd: int, out: int | None = None) -> None:
        self.fd = fd
        self.out = fd if out is None else out
        self.unread = bytearray()
        self.number = STEPS
        """The id of the frames that it sends."""
        self.redial: Callable[[], object] | None = None
        """Puts a new stream at `fd`, where a checkpoint resets the old one."""

    def send(self, kind: int, payload: bytes = b"") -> None:
        write_all(self.out, frame(kind, payload, self.number))

    def next_frame(self) -> tuple[int, int, bytes]:
        """Waits for the next frame, and returns its id, kind and payload.

        Raises `ConnectionError` when the host has gone.
        """
        number, kind, length = header(self._take(HEADER_BYTES))
        return number, kind, self._take(length)

    def _take(self, count: int) -> bytes:
        while len(self.unread) < count:
            data = os.read(self.fd, MAX_PAYLOAD)
            if not data:
                raise ConnectionResetError("the host closed the stream")
            self.unread += data
        taken = bytes(self.unread[:count])
        del self.unread[:count]
        return taken
