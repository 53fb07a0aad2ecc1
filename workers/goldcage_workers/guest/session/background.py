"""What the agent serves whenever it waits: tunnels, old steps' output and init's reports."""

import _socket
import os
import select

from .. import tunnels
from ..init import send_with
from ..protocol import Link
from ..proxy_listener import ProxyListener
from ..relay import poll, read_now
from .session_init import ANSWER

_MAX_OLD_PIPES = 512


class SessionInit:
    """The agent's handle on the session's init process."""

    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self.fd = control.fileno()
        self.exits: dict[bytes, int] = {}
        """By role, for the last process that was forked in it."""

    def fork(self, role: bytes, fds: list[int]) -> None:
        self.exits.pop(role, None)
        send_with(self._control, role, fds)

    def ask(self, request: bytes) -> int:
        self._control.send(request)
        while ANSWER not in self.exits:
            self.listen()
        return self.exits.pop(ANSWER)

    def wait_for(self, role: bytes) -> int:
        while role not in self.exits:
            self.listen()
        return self.exits[role]

    def listen(self) -> None:
        news = self._control.recv(512)
        if len(news) != 2:
            raise OSError(f"the init process died: {news.decode(errors='replace')}")
        self.exits[news[:1]] = news[1]


class Role:
    """Stands in for `Init` to an `Action`, for one role: a step or the interpreter."""

    def __init__(self, session_init: SessionInit, role: bytes) -> None:
        self._session_init = session_init
        self._role = role

    def spawn(self, fds: list[int], again: bool) -> None:
        self._session_init.fork(self._role, fds)

    def exit_code(self) -> int:
        return self._session_init.wait_for(self._role)


class Background:
    """The agent's one way to wait in a session, which keeps the background work going."""

    def __init__(self, link: Link, session_init: SessionInit, port: int) -> None:
        self.link = link
        self.session_init = session_init
        self._proxy_listener = ProxyListener(link, _listen(port)) if port else None
        self._old_pipes: list[int] = []
        self._frame: tuple[int, bytes] | None = None

    def discard(self, pipe: int) -> None:
        """Empties a pipe for as long as a process can write to it, so that none blocks or dies."""
        self._old_pipes.append(pipe)
        if len(self._old_pipes) > _MAX_OLD_PIPES:
            os.close(self._old_pipes.pop(0))

    def take(self) -> tuple[int, bytes] | None:
        """Returns the host's next frame, if `wait` has come across one."""
        frame, self._frame = self._frame, None
        return frame

    def receive(self) -> tuple[int, bytes]:
        while not (frame := self.take()):
            self.wait({})
        return frame

    def wait(self, wanted: dict[int, int], seconds: float | None = None) -> set[int]:
        """Waits once, and serves what is ready in the background.

        Returns the descriptors that are ready, which may be none of those wanted.
        """
        watched = dict.fromkeys((*self._old_pipes, self.session_init.fd), select.POLLIN) | wanted
        if self._proxy_listener:
            watched |= self._proxy_listener.interest()
        listening = self._frame is None
        if listening:
            watched[self.link.fd] = select.POLLIN
        if listening and self.link.unread:
            seconds = 0
        ready = poll(watched, seconds)

        if listening and (self.link.unread or self.link.fd in ready):
            self._hear(*self.link.receive())
        if self.session_init.fd in ready:
            self.session_init.listen()
        for fd in ready.intersection(self._old_pipes):
            if read_now(fd) == b"":
                self._old_pipes.remove(fd)
                os.close(fd)
        if self._proxy_listener:
            self._proxy_listener.serve(ready)
        return ready

    def _hear(self, kind: int, payload: bytes) -> None:
        if kind not in tunnels.KINDS:
            self._frame = kind, payload
        elif self._proxy_listener:
            self._proxy_listener.tunnels.accept_frame(kind, payload)


def _listen(port: int) -> int:
    listener = _socket.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen(1024)
    return listener.detach()
