"""A session's channel, and the thread that serves it between steps."""

import os
import select
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from goldcage_workers.agent_link import egress_end
from goldcage_workers.agent_link.channel import Broken, Channel, Stalled
from goldcage_workers.agent_link.sandbox import Sandbox
from goldcage_workers.guest import protocol

IDLE_SECONDS = 1.0
"""How often an idle sandbox is looked at, and asked whether it could be paused."""

_BACKLOG = 1 << 16


class SessionChannel(Channel):
    """A channel on which tunnels' frames and QUIET may come at any time."""

    def __init__(self, sandbox: Sandbox, egress: Callable[[socket.socket], None] | None):
        super().__init__(sandbox.stream, sandbox.now)
        self._egress = egress_end.EgressEnd(self, egress) if egress else None
        self.quiet = False
        """Whether the agent's last word was that nothing runs."""

    def send(self, frames: bytes, deadline: float) -> None:
        """Sends frames, and listens meanwhile.

        The agent may not read until it has written to a tunnel.
        """
        self.outbox += frames
        self._flush()
        # The rest goes out with the next send, or while the answer is awaited.
        while len(self.outbox) > _BACKLOG:
            if self._has_frame():  # It answered before it was asked, which can only be bad news.
                self.expect(-1, deadline)
            self._fill(deadline, select.POLLOUT)
            self._take_background_frames()

    def receive(self, deadline: float) -> tuple[int, bytes]:
        self._take_background_frames()
        while not self._has_frame():
            self._fill(deadline)
            self._take_background_frames()
        self.quiet = False
        return super().receive(deadline)

    def tend(self, deadline: float, wake: int) -> None:
        """Serves the tunnels for one wait, which ends early if `wake` is readable.

        Raises `Stalled` at the deadline.
        """
        self._take_background_frames()
        if self._has_frame():
            raise Broken("the sandbox broke the protocol")
        self._fill(deadline, wake=wake)
        self._take_background_frames()

    def close(self) -> None:
        if self._egress:
            self._egress.close()

    def _take_background_frames(self) -> None:
        while self._has_frame():
            if self._unread[0] == protocol.QUIET:
                self.quiet = super().receive(0)[1] == b"\1"
            elif self._unread[0] in egress_end.KINDS and self._egress:
                self._egress.accept_frame(*super().receive(0))
            else:
                return


class Idler:
    """Serves a session's background connections between steps, and pauses a quiet sandbox."""

    def __init__(
        self, sandbox: Sandbox, channel: SessionChannel, on_fault: Callable[[str], None]
    ) -> None:
        self._sandbox = sandbox
        self._channel = channel
        self._on_fault = on_fault
        self._turn = threading.Lock()
        self._wanted = threading.Lock()
        self._wake = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._paused = self._closed = False
        self._next_look = self._channel.now() + IDLE_SECONDS
        self._thread = threading.Thread(target=self._run, name="session-idler", daemon=True)
        self._thread.start()

    @contextmanager
    def borrow(self) -> Iterator[None]:
        """Gives the channel to the caller, with the sandbox running."""
        with self._wanted:
            if not self._closed:
                os.eventfd_write(self._wake, 1)
            with self._turn:
                if not self._closed:
                    os.eventfd_read(self._wake)
                if self._paused:
                    self._paused = False
                    self._sandbox.resume()
                try:
                    yield
                finally:
                    self._next_look = self._channel.now() + IDLE_SECONDS

    def close(self) -> None:
        """Stops the thread and closes the tunnels. It waits for a step that is running."""
        with self.borrow():
            if not self._closed:
                self._closed = True
                self._channel.close()
                os.close(self._wake)

    def _run(self) -> None:
        try:
            while not self._closed:
                # A borrower holds `_wanted`, so this thread cannot take the channel back first.
                with self._wanted:
                    self._turn.acquire()
                try:
                    if not self._closed:
                        self._tend()
                finally:
                    self._turn.release()
        except (Broken, OSError) as error:
            self._on_fault(str(error))

    def _tend(self) -> None:
        with suppress(Stalled):
            self._channel.tend(self._next_look, self._wake)
        if self._channel.quiet and not self._paused and not self._channel.tunnels:
            self._paused = True
            self._sandbox.pause()
        if self._channel.now() < self._next_look:
            return
        self._next_look = self._channel.now() + IDLE_SECONDS
        # The kernel may kill one part of a runtime and leave the rest waiting for it.
        if self._sandbox.out_of_memory():
            raise Broken("the sandbox died")
        if not self._paused and not self._channel.outbox:
            self._channel.outbox += protocol.frame(protocol.QUIET)
