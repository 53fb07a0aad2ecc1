"""One command's part of the link: the frames that have its id."""

import select
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from goldcage_workers.agent_link.link import Broken, Link, Stalled
from goldcage_workers.guest import protocol

__all__ = ["Broken", "Channel", "Refused", "Stalled", "is_quiet", "printable"]


def _never() -> bool:
    return False


class Refused(Broken):
    """Raised when the agent says that the task cannot run in a sandbox of this shape."""


class Channel:
    """Sends a command's frames and receives its answers. One thread receives; any may post."""

    def __init__(self, link: Link, number: int = protocol.STEPS) -> None:
        self.link, self.number, self.now = link, number, link.now
        self._mailbox = link.mailboxes[number]

    @classmethod
    @contextmanager
    def beside(cls, link: Link) -> Iterator["Channel"]:
        """Opens a channel under a new id."""
        with link.lock:
            channel = cls(link, link.new_id())
        try:
            yield channel
        finally:
            with link.lock:
                link.forget(channel.number)

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waits for the other commands' exchanges, each of which has deadlines of its own."""
        with self.link.turn:
            try:
                yield
            finally:
                self.link.turns += 1

    def post(self, kind: int, payload: bytes = b"") -> None:
        """Sends a frame without waiting."""
        with self.link.lock:
            self.link.post(protocol.frame(kind, payload, self.number))

    def send(self, frames: bytes, deadline: float) -> None:
        with self.link.lock:
            self.link.send(self._mailbox, frames, deadline)

    def receive(self, deadline: float, unless: Callable[[], bool] = _never) -> tuple[int, bytes]:
        """Raises `Stalled` at the deadline, or once `unless` holds. A `nudge` has that asked."""
        frames = self._mailbox.frames
        with self.link.lock:
            if not frames:
                self.link.wait(self._mailbox, lambda: frames or unless(), deadline)
            if not frames:
                raise Stalled("the sandbox stopped answering")
            return self.link.take(self._mailbox)

    def nudge(self) -> None:
        with self.link.lock:
            self.link.wake(self._mailbox)

    def expect(self, wanted: int, deadline: float) -> bytes:
        """Receives a frame of the `wanted` kind, and returns its payload.

        It is for use before an action starts, when a fault's text cannot be the action's own.
        """
        kind, payload = self.receive(deadline)
        if kind in (protocol.FAULT, protocol.REFUSED):
            raise (Broken if kind == protocol.FAULT else Refused)(printable(payload[:300]))
        if kind != wanted:
            raise Broken("the sandbox broke the protocol")
        return payload

    def gather(self) -> int:
        """Takes in what has arrived by now. Returns how many frames `receive` gives at once."""
        with self.link.lock:
            self.link.gather()
            return len(self._mailbox.frames)

    def is_held_up(self) -> bool:
        """Says whether its frames may be stuck in the stream, behind those of a slower reader."""
        with self.link.lock:
            return self.link.backed_up and self._mailbox.cost < self.link.queued / 2

    def fail(self, fault: Broken) -> None:
        """Tells every other command of the sandbox why it is about to be killed."""
        with self.link.lock:
            self.link.fail(Broken(*fault.args))


def is_quiet(stream: socket.socket) -> bool:
    """Says whether the stream has nothing to read.

    A waiting agent says nothing, so anything to read means that it is dead or worse.
    """
    poller = select.poll()
    poller.register(stream, select.POLLIN)
    return not poller.poll(0)


def printable(raw: bytes) -> str:
    """Decodes bytes into one line that is safe in a log or a terminal."""
    text = raw.decode(errors="replace")
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
