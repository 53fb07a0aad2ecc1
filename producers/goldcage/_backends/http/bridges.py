"""The one thread that serves all of a process's bridges, for as long as there are any."""

import os
import selectors
import socket
import threading
import time
from contextlib import suppress

from goldcage._backends.http.bridge import Bridge

TICK = 1.0


class _Server:
    def __init__(self) -> None:
        self.new: list[Bridge] = []
        self._bridges: set[Bridge] = set()
        self._selector = selectors.DefaultSelector()
        self._bell, self._rung = socket.socketpair()
        self._bell.setblocking(False)
        self._selector.register(self._rung, selectors.EVENT_READ)
        threading.Thread(target=self._run, name="bridges", daemon=True).start()

    def wake(self) -> None:
        with suppress(BlockingIOError):
            self._bell.send(b"!")

    def _run(self) -> None:
        next_tick = time.monotonic() + TICK
        with self._selector, self._bell, self._rung:
            while True:
                for found, events in self._selector.select(next_tick - time.monotonic()):
                    if found.data in self._bridges:
                        readable = events & selectors.EVENT_READ
                        self._serve(found.data, found.fileobj if readable else None)
                    elif not found.data:
                        self._admit()
                if time.monotonic() >= next_tick:
                    next_tick = time.monotonic() + TICK
                    for bridge in list(self._bridges):
                        bridge.tick()
                        self._serve(bridge)
                    if not self._bridges and self._retire():
                        return

    def _admit(self) -> None:
        self._rung.recv(4096)
        with _lock:
            new, self.new = self.new, []
        self._bridges.update(new)
        for bridge in new:
            self._serve(bridge)

    def _serve(self, bridge: Bridge, readable: object = None) -> None:
        if not bridge.serve(self._selector, readable):
            self._bridges.remove(bridge)

    def _retire(self) -> bool:
        global _server
        with _lock:
            if not self.new:
                _server = None
            return not self.new


_lock = threading.Lock()
_server: _Server | None = None


def serve(bridge: Bridge) -> None:
    global _server
    with _lock:
        _server = _server or _Server()
        _server.new.append(bridge)
        _server.wake()


def _after_fork() -> None:
    global _lock, _server
    _lock, _server = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
