"""The agent's one way to wait, which keeps every running command and tunnel going."""

import os
import select

from . import protocol
from .protocol import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Withdrawn(Exception):
    """Raised when the host withdraws a task or a call. It expects no answer."""


class Part:
    """Something that the loop serves. That may be in any user's view, so it opens no path."""

    def interest(self) -> dict[int, int]:
        """Returns the descriptors to wait for, each with its events."""
        raise NotImplementedError

    def patience(self) -> float | None:
        """Returns the seconds after which it must be served anyway, if it must."""
        return None

    def serve(self, ready: set[int]) -> None:
        raise NotImplementedError

    def restored(self) -> None:
        """Hears that the sandbox was restored, so that the host's end is a new one."""


class Loop:
    """Serves its parts, and passes the frames that may come at any time to their handlers."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.parts: list[Part] = []
        self.handlers: dict[tuple[int, int], Callable[[bytes], object]] = {}
        """By id and kind. A frame that finds none has crossed its command's end."""
        self.chores: list[Callable[[], object]] = []
        """Work that needs the agent's own view, and so waits for the exchange under way."""
        self._held: tuple[int, int, bytes] | None = None

    def request(self) -> "tuple[Exchange, int, bytes]":
        """Waits for the frame that begins the host's next exchange."""
        while self.chores or not self._held:
            self.chores.pop(0)() if self.chores else self.wait({})
        number, kind, payload = self.take()
        return Exchange(self, number), kind, payload

    def take(self) -> tuple[int, int, bytes]:
        while not self._held:
            self.wait({})
        frame, self._held = self._held, None
        return frame

    def wait(self, wanted: dict[int, int], seconds: float | None = None) -> set[int]:
        """Waits once, and serves what is ready.

        Returns the descriptors that are ready, which may be none of those wanted.
        """
        link, watched = self.link, dict(wanted)
        if not (self.parts or watched or self._held) and seconds is None:
            self._hear()
            return set()
        for part in self.parts:
            watched |= part.interest()
            if (patience := part.patience()) is not None:
                seconds = patience if seconds is None else min(seconds, patience)
        if not self._held:
            watched[link.fd] = select.POLLIN
            seconds = 0 if link.unread else seconds
        ready = _poll(watched, seconds)
        for part in self.parts.copy():
            if part in self.parts:  # A command's end may have closed it.
                part.serve(ready)
        if not self._held and (link.unread or link.fd in ready):
            self._hear()
        return ready

    def _hear(self) -> None:
        number, kind, payload = self.link.next_frame()
        if kind not in protocol.AT_ANY_TIME:
            self._held = number, kind, payload
        elif handler := self.handlers.get((number, kind)):
            handler(payload)


class Exchange(Link):
    """The stream for one load, collection or call. However long that is, the loop goes on."""

    def __init__(self, loop: Loop, number: int) -> None:
        super().__init__(loop.link.fd, loop.link.out)
        self.loop, self.number = loop, number
        self.last = 0, b""
        """The frame that `receive` gave last."""

    def send(self, kind: int, payload: bytes = b"") -> None:
        super().send(kind, payload)
        if kind == protocol.DATA and len(payload) == protocol.MAX_PAYLOAD and self.loop.parts:
            self.loop.wait({}, 0)

    def receive(self) -> tuple[int, bytes]:
        self.last = self.loop.take()[1:]
        if self.last[0] == protocol.WITHDRAW:
            raise Withdrawn
        return self.last

    def skip_input(self) -> None:
        """Reads on to LOADED. To answer sooner could cross the host's WITHDRAW."""
        while self.last[0] != protocol.LOADED:
            self.receive()


def _poll(wanted: dict[int, int], seconds: float | None) -> set[int]:
    poller = select.poll()
    for fd, events in wanted.items():
        poller.register(fd, events)
    return {fd for fd, _ in poller.poll(None if seconds is None else max(0, seconds) * 1000)}


def read_now(fd: int) -> bytes | None:
    """Returns None if nothing has come yet, and no bytes at the end."""
    try:
        return os.read(fd, protocol.MAX_PAYLOAD)
    except BlockingIOError:
        return None
    except OSError:  # So ends a terminal, or a socket that was reset.
        return b""
