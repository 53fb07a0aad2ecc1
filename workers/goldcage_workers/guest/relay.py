"""Carries a running action's output until it ends."""

import os
import select
import time

from . import protocol, tunnels
from .action import Action
from .init import Init
from .protocol import MAX_PAYLOAD, Link
from .proxy_listener import ProxyListener

FLOOD_INTERVAL = 0.05
_MAX_HELD = 4 << 20


class Output:
    """Sends one output stream to the host.

    Past the cap the host wants only its tail, so most of a flood is not sent.
    """

    def __init__(self, link: Link, kind: int, cap: int) -> None:
        self._link = link
        self._kind = kind
        self._cap = cap
        self._tail = cap - cap // 2
        self._sent = self._dropped = 0
        self.held = bytearray()

    def add(self, data: bytes) -> None:
        if self._sent <= self._cap or self._tail > _MAX_HELD:
            self._link.send(self._kind, data)
            self._sent += len(data)
        else:
            self.held += data
            excess = max(0, len(self.held) - self._tail)
            del self.held[:excess]
            self._dropped += excess

    def flush(self) -> None:
        if self._dropped:
            count, self._dropped = self._dropped.to_bytes(8, "big"), 0
            self._link.send(protocol.DROPPED, bytes([self._kind]) + count)
        for at in range(0, len(self.held), MAX_PAYLOAD):
            self._link.send(self._kind, bytes(self.held[at : at + MAX_PAYLOAD]))
        self.held.clear()


class Streams:
    """Carries a process's output and error. The first of its three `pipes`, the input, is closed.

    Its owner polls for `interest`, no longer than `patience`, and calls `serve`.
    """

    def __init__(self, link: Link, pipes: list[int], cap: int) -> None:
        os.close(pipes[0])
        self._outputs = {
            pipes[1]: Output(link, protocol.STDOUT, cap),
            pipes[2]: Output(link, protocol.STDERR, cap),
        }
        self.open = set(self._outputs)
        """The output pipes whose end has not been read."""
        self._flushed = 0.0
        for fd in self._outputs:
            os.set_blocking(fd, False)

    def interest(self) -> dict[int, int]:
        return dict.fromkeys(self.open, select.POLLIN)

    def patience(self) -> float | None:
        """Returns the seconds until held output is due, or None if none is held."""
        return FLOOD_INTERVAL if any(output.held for output in self._outputs.values()) else None

    def serve(self, ready: set[int]) -> None:
        for fd in ready & self.open:
            self._pass_on(fd)
        if time.monotonic() - self._flushed >= FLOOD_INTERVAL:
            for output in self._outputs.values():
                output.flush()
            self._flushed = time.monotonic()

    def finish(self, most_reads: float = float("inf")) -> None:
        """Sends what each output pipe still holds, up to `most_reads`."""
        for fd, output in self._outputs.items():
            reads = 0
            while reads < most_reads and fd in self.open and self._pass_on(fd):
                reads += 1
            output.flush()

    def _pass_on(self, fd: int) -> bool:
        if data := read_now(fd):
            self._outputs[fd].add(data)
        elif data is not None:
            self.open.remove(fd)
        return bool(data)


class Relay:
    """Serves a one-shot action while it runs: its streams, its tunnels and the host's STOP."""

    def __init__(
        self,
        link: Link,
        init: Init,
        action: Action,
        proxy_listener: ProxyListener | None,
        cap: int,
    ) -> None:
        self._link = link
        self._init = init
        self._proxy_listener = proxy_listener
        self._streams = Streams(link, [action.stdin, action.stdout, action.stderr], cap)

    def until_exit(self) -> int:
        """Returns the exit code, once no process of the action is left and its output is sent."""
        ready: set[int] = set()
        while self._init.fileno() not in ready:
            ready = self._wait()
            if self._link.unread or self._link.fd in ready:
                self._obey(*self._link.receive())
            self._streams.serve(ready)
            if self._proxy_listener:
                self._proxy_listener.serve(ready)
        code = self._init.exit_code()
        if self._proxy_listener:
            self._proxy_listener.close()
        self._streams.finish()
        return code

    def _wait(self) -> set[int]:
        wanted = self._streams.interest()
        wanted[self._link.fd] = wanted[self._init.fileno()] = select.POLLIN
        if self._proxy_listener:
            wanted |= self._proxy_listener.interest()
        return poll(wanted, 0 if self._link.unread else self._streams.patience())

    def _obey(self, kind: int, payload: bytes) -> None:
        if kind == protocol.STOP:
            self._init.stop()
        elif kind in tunnels.KINDS and self._proxy_listener:
            self._proxy_listener.tunnels.accept_frame(kind, payload)


def poll(wanted: dict[int, int], seconds: float | None) -> set[int]:
    """Waits for any of these descriptors' events, and returns the descriptors that are ready."""
    poller = select.poll()
    for fd, events in wanted.items():
        poller.register(fd, events)
    return {fd for fd, _ in poller.poll(None if seconds is None else max(0, seconds) * 1000)}


def read_now(fd: int) -> bytes | None:
    try:
        return os.read(fd, MAX_PAYLOAD)
    except BlockingIOError:
        return None
