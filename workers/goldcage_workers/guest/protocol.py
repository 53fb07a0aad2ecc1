"""The frames between host and agent: a kind byte, a four-byte length, then the payload.

    host                                    agent
    HELLO                               ->
                                        <-  HELLO
    PREPARE (optional)                  ->
                                        <-  READY or FAULT
    TASK, LISTEN (optional),            ->
    (INPUT, DATA...)..., LOADED         ->
                                        <-  READY, REFUSED or FAULT
    START, then perhaps STOP            ->
                                        <-  (STDOUT | STDERR | DROPPED)..., EXIT
                                        <-  (FILE, DATA... | NO_FILE)..., SKIPPED..., DONE

An input's or a file's name may be followed by a NUL and its mode, in three octal digits. One that
ends in a slash is a folder, whose DATA are a tar archive. As an output such a one has no size: an
empty DATA ends it, or a NO_FILE withdraws it.

If the host said LISTEN, the frames of `tunnels` pass both ways between START and EXIT.
After DONE the host may begin again at PREPARE. The host's payloads are `marshal` data. The
agent's are raw bytes in fixed layouts, so the host runs no parser on what a sandbox says.

A sandbox that has run nothing may instead become a session, for good:

    SESSION                             ->
                                        <-  READY, REFUSED or FAULT

Tunnels' frames then pass at any time. A step is a task as above, but the session outlives
REFUSED, and STOP in place of LOADED or START withdraws the step. VALUE, figures, OMITTED
and DEATHS may come before EXIT, which has a third byte, about the variables. Between steps:

    CALL, and to send: DATA..., LOADED  ->
                                        <-  (DATA | ENTRY)..., NO_FILE..., DONE with an errno byte;
                                            or REFUSED
    QUIET                               ->
                                        <-  QUIET
"""

import os

MAGIC = b"goldcage"
VERSION = 1
NONCE_BYTES = 16
HEADER_BYTES = 5
MARSHAL_VERSION = 4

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
LISTEN = 18  # the port, in decimal
OPEN = 19  # from the agent only
CARRY = 20
GRANT = 21
FINISH = 22
RESET = 23
SESSION = 24
VALUE = 25  # the last expression's repr
FIGURE = 26  # the first piece of a PNG file; the rest follows as DATA
CALL = 27
ENTRY = 28  # a byte that says which of ENTRY_KINDS, the size in eight bytes, then the name
QUIET = 29  # from the agent: 1 if nothing runs in the background
DROPPED = 30  # STDOUT or STDERR, then in eight bytes how many of its bytes are not sent here
OMITTED = 31  # in eight bytes each: where the value was cut, by how much, and the figures not sent
SKIPPED = 32  # a name that a wildcard passed over
LAYERS = 40  # a build's call, which goes as a CALL does; see `session.layers`
DEATHS = 48  # a byte of KILLED_FOR_MEMORY, EARLIER_ENDED and EARLIER_KILLED
DISPLAY = 49  # the first piece of one of a cell's rich outputs; the rest follows as DATA
EXCEPTION = 50  # what a cell raised

CELL_KINDS = (VALUE, FIGURE, DISPLAY, EXCEPTION, DATA, OMITTED)
"""What a session's Python says of a cell, which the agent only passes on."""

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
MAX_NAME_BYTES = 1024
MAX_FILES = 10_000
"""Files returned and files refused, together; also the entries of a listing."""
MAX_SKIPPED = 100
MAX_FIGURES = 16
MAX_FIGURE_BYTES = 8 << 20
"""For a step's figures together."""


class Refusal(OSError):
    """Raised when a task cannot run in any sandbox of this shape."""


def frame(kind: int, payload: bytes = b"") -> bytes:
    return bytes([kind]) + len(payload).to_bytes(4, "big") + payload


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

    def send(self, kind: int, payload: bytes = b"") -> None:
        write_all(self.out, frame(kind, payload))

    def receive(self) -> tuple[int, bytes]:
        """Waits for the next frame, and returns its kind and payload.

        Raises `ConnectionError` when the host has gone.
        """
        header = self._take(HEADER_BYTES)
        return header[0], self._take(int.from_bytes(header[1:], "big"))

    def _take(self, count: int) -> bytes:
        while len(self.unread) < count:
            data = os.read(self.fd, MAX_PAYLOAD)
            if not data:
                raise ConnectionResetError("the host closed the stream")
            self.unread += data
        taken = bytes(self.unread[:count])
        del self.unread[:count]
        return taken
