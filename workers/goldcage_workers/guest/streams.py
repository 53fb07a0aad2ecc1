"""Carries a running command's output to the host."""

import os
import select
import time

from . import protocol
from .loop import read_now
from .protocol import MAX_PAYLOAD, Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

FLOOD_INTERVAL = 0.05
_MAX_HELD = 4 << 20


class Output:
    """Sends one output stream to the host.

    Past the cap the host wants only its tail, so most of a flood is not sent.
    """

    def __init__(self, send: "Callable[[int, bytes], None]", kind: int, cap: int) -> None:
        self._send = send
        self._kind = kind
        self._cap = cap
        self._tail = cap - cap // 2
        self._sent = self._dropped = 0
        self.held = bytearray()

    def add(self, data: bytes) -> None:
        if self._sent <= self._cap or self._tail > _MAX_HELD:
            self._send(self._kind, data)
            self._sent += len(data)
        else:
            self.held += data
            excess = max(0, len(self.held) - self._tail)
            del self.held[:excess]
            self._dropped += excess

    def flush(self) -> None:
        if self._dropped:
            count, self._dropped = self._dropped.to_bytes(8, "big"), 0
            self._send(protocol.DROPPED, bytes([self._kind]) + count)
        for at in range(0, len(self.held), MAX_PAYLOAD):
            self._send(self._kind, bytes(self.held[at : at + MAX_PAYLOAD]))
        self.held.clear()


class Streams:
    """Carries a process's output and error. On a terminal they are one descriptor."""

    def __init__(self, link: Link, stdout: int, stderr: int, cap: int) -> None:
        self._link = link
        kinds = {stderr: protocol.STDERR} | {stdout: protocol.STDOUT}
        self.outputs = {fd: Output(self._send, kinds[fd], cap) for fd in (stdout, stderr)}
        self.open = set(self.outputs)
        """The descriptors whose end has not been read."""
        self._flushed = 0.0
        for fd in self.outputs:
            os.set_blocking(fd, False)

    def interest(self) -> dict[int, int]:
        return dict.fromkeys(self.open, select.POLLIN)

    def patience(self) -> float | None:
        """Returns the seconds until held output is due, or None if none is held."""
        return FLOOD_INTERVAL if any(output.held for output in self.outputs.values()) else None

    def serve(self, ready: set[int]) -> None:
        for fd in ready & self.open:
            self._pass_on(fd)
        if time.monotonic() - self._flushed >= FLOOD_INTERVAL:
            for output in self.outputs.values():
                output.flush()
            self._flushed = time.monotonic()

    def finish(self, most_bytes: float = float("inf")) -> None:
        """Sends what each descriptor still holds, up to about `most_bytes`."""
        for fd, output in self.outputs.items():
            left = most_bytes
            while left > 0 and fd in self.open and (count := self._pass_on(fd)):
                left -= count
            output.flush()

    def _pass_on(self, fd: int) -> int:
        if data := read_now(fd):
            self.outputs[fd].add(data)
        elif data is not None:
            self.open.remove(fd)
        return len(data or b"")

    def _send(self, kind: int, payload: bytes) -> None:
        self._link.send(kind, payload)
