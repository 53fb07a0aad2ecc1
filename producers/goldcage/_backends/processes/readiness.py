"""One thread that says when sockets are ready, so that a call waits for one as for a job."""

import os
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

Ready = Callable[[], object]


class Readiness:
    """Watches the sockets of all of a process's clients. Its thread ends with its last user."""

    _current: Self | None = None
    _lock = threading.RLock()  # A collected generator may leave at any moment.

    def __init__(self) -> None:
        self._users = 0
        self._changes: deque[tuple[int, int, Ready | None]] = deque()
        self._bell, self._rung = socket.socketpair()
        self._bell.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._rung, selectors.EVENT_READ)

    @classmethod
    def join(cls) -> Self:
        with cls._lock:
            shared, fresh = cls._current or cls(), not cls._current
            cls._current = shared
            shared._users += 1
        if fresh:
            threading.Thread(target=shared._run, name="goldcage streams", daemon=True).start()
        return shared

    def watch(self, descriptor: int, ready: Ready, *, writing: bool) -> None:
        """Calls `ready` once, when the socket can be read, or with `writing` also written."""
        self._change(descriptor, selectors.EVENT_READ | selectors.EVENT_WRITE * writing, ready)

    def leave(self, descriptor: int) -> None:
        """Forgets a socket. Call it before closing that, as its number may be used again."""
        with self._lock:
            self._users -= 1
        self._change(descriptor, 0, None)

    def _change(self, descriptor: int, events: int, ready: Ready | None) -> None:
        self._changes.append((descriptor, events, ready))
        with suppress(OSError):  # It has been rung already, or its thread has ended.
            self._bell.send(b"!")

    def _run(self) -> None:
        with self._bell, self._rung, self._selector:
            while self._wanted():
                for found, _ in self._selector.select():
                    if found.data:
                        self._selector.unregister(found.fd)
                        found.data()
                    else:
                        self._rung.recv(4096)
                self._apply()

    def _apply(self) -> None:
        while self._changes:
            descriptor, events, ready = self._changes.popleft()
            with suppress(KeyError):
                self._selector.unregister(descriptor)
            if ready:
                with suppress(OSError):  # It was closed meanwhile.
                    self._selector.register(descriptor, events, ready)

    def _wanted(self) -> bool:
        with self._lock:
            if not self._users:
                type(self)._current = None
            return bool(self._users)

    @classmethod
    def _after_fork(cls) -> None:
        cls._current, cls._lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Readiness._after_fork)
