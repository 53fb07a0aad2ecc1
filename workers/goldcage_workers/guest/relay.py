"""Carries a running action's input and output until it ends."""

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
    """One stream. Past the cap the host wants only its tail, so most of a flood is not sent."""

    def __init__(self, link: Link, kind: int, cap: int) -> None:
        self._link = link
        self._kind = kind
        self._cap = cap
        self._tail = cap - cap // 2
        self._sent = 0
        self.held = bytearray()

    def add(self, data: bytes) -> None:
        if self._sent <= self._cap or self._tail > _MAX_HELD:
            self._link.send(self._kind, data)
            self._sent += len(data)
        else:
            self.held += data
            del self.held[: max(0, len(self.held) - self._tail)]

    def flush(self) -> None:
        for at in range(0, len(self.held), MAX_PAYLOAD):
            self._link.send(self._kind, bytes(self.held[at : at + MAX_PAYLOAD]))
        self.held.clear()


class Input:
    """Feeds the spooled input to a pipe as fast as the action takes it."""

    def __init__(self, pipe: int, spool: str | None) -> None:
        self.pipe: int | None = pipe
        self._spool = os.open(spool, os.O_RDONLY) if spool else None
        self._fed = 0
        if spool:
            os.set_blocking(pipe, False)
        else:
            self.close()

    def feed(self) -> bool:
        """Returns whether there is more."""
        assert self.pipe is not None
        assert self._spool is not None
        data = os.pread(self._spool, MAX_PAYLOAD, self._fed)
        try:
            self._fed += os.write(self.pipe, data)
        except BlockingIOError:
            pass
        except BrokenPipeError:
            return False
        return bool(data)

    def close(self) -> None:
        for fd in (self.pipe, self._spool):
            if fd is not None:
                os.close(fd)
        self.pipe = self._spool = None


class Relay:
    def __init__(
        self,
        link: Link,
        init: Init,
        action: Action,
        proxy_listener: ProxyListener | None,
        spool: str | None,
        cap: int,
    ) -> None:
        self._link = link
        self._init = init
        self._proxy_listener = proxy_listener
        self._stdin = Input(action.stdin, spool)
        self._outputs = {
            action.stdout: Output(link, protocol.STDOUT, cap),
            action.stderr: Output(link, protocol.STDERR, cap),
        }
        self._open = set(self._outputs)
        self._flushed = 0.0
        for fd in self._outputs:
            os.set_blocking(fd, False)

    def until_exit(self) -> int:
        """Returns the exit code, once no process of the action is left and its output is sent."""
        ready: set[int] = set()
        while self._init.fileno() not in ready:
            ready = self._wait()
            if self._link.unread or self._link.fd in ready:
                self._obey(*self._link.receive())
            if self._stdin.pipe in ready and not self._stdin.feed():
                self._stdin.close()
            self._pass_output(ready)
            if self._proxy_listener:
                self._proxy_listener.serve(ready)

        code = self._init.exit_code()
        self._stdin.close()
        if self._proxy_listener:
            self._proxy_listener.close()
        for fd, output in self._outputs.items():
            while fd in self._open and (data := read_now(fd)):
                output.add(data)
            output.flush()
        return code

    def _wait(self) -> set[int]:
        wanted = dict.fromkeys((*self._open, self._link.fd, self._init.fileno()), select.POLLIN)
        if self._stdin.pipe is not None:
            wanted[self._stdin.pipe] = select.POLLOUT
        if self._proxy_listener:
            wanted |= self._proxy_listener.interest()
        poller = select.poll()
        for fd, events in wanted.items():
            poller.register(fd, events)
        holding = any(output.held for output in self._outputs.values())
        wait = 0 if self._link.unread else FLOOD_INTERVAL * 1000 if holding else None
        return {fd for fd, _ in poller.poll(wait)}

    def _obey(self, kind: int, payload: bytes) -> None:
        if kind == protocol.STOP:
            self._init.stop()
        elif kind in tunnels.KINDS and self._proxy_listener:
            self._proxy_listener.tunnels.accept_frame(kind, payload)

    def _pass_output(self, ready: set[int]) -> None:
        for fd in ready & self._open:
            if data := read_now(fd):
                self._outputs[fd].add(data)
            elif data is not None:
                self._open.remove(fd)
        if time.monotonic() - self._flushed >= FLOOD_INTERVAL:
            for output in self._outputs.values():
                output.flush()
            self._flushed = time.monotonic()


def read_now(fd: int) -> bytes | None:
    try:
        return os.read(fd, MAX_PAYLOAD)
    except BlockingIOError:
        return None
