"""The agent's handle on a session's init, which forks, signals and reaps for it."""

import _signal  # type: ignore[import-not-found]
import _socket
import select
import time

from .. import protocol
from ..init import send_with
from ..loop import Part
from .session_init import ANSWER, FORK, FREE_MEMORY, message


class InitLink(Part):
    """Asks init, and hears from it of each exit."""

    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self.exits: dict[int, int] = {}
        """By role, for the last process that was forked in it."""

    def fork(self, verb: bytes, role: int, fds: list[int]) -> None:
        self.exits.pop(role, None)
        send_with(self._control, message(verb, role), fds)

    def ask(self, verb: bytes, subject: int = 0, value: int = 0) -> int:
        self._control.send(message(verb, subject, value))
        self.wait_for(ANSWER)
        return self.exits.pop(ANSWER)

    def wait_for(self, role: int) -> int:
        while role not in self.exits:
            self._listen()
        return self.exits[role]

    def heed_memory_signals(self) -> None:
        """Passes them on to init. The agent may be anywhere when one comes, and as any user."""

        def pass_on(number: int, _: object) -> None:
            insists = number == protocol.MEMORY_IS_STILL_SHORT
            self._control.send(message(FREE_MEMORY, insists, time.monotonic_ns()))

        for number in protocol.MEMORY_IS_SHORT, protocol.MEMORY_IS_STILL_SHORT:
            _signal.signal(number, pass_on)

    def interest(self) -> dict[int, int]:
        return {self._control.fileno(): select.POLLIN}

    def serve(self, ready: set[int]) -> None:
        """It must be the loop's first part, as another's question would take what is ready."""
        if self._control.fileno() in ready:
            self._listen()

    def _listen(self) -> None:
        news = self._control.recv(512)
        if len(news) != 8:
            raise OSError(f"the init process died: {news.decode(errors='replace')}")
        self.exits[int.from_bytes(news[:4], "big")] = int.from_bytes(news[4:], "big")


class Role:
    """Stands in for `Init` to an `Action`, for one role: a command's id, or an interpreter."""

    def __init__(self, init: InitLink, role: int, verb: bytes = FORK) -> None:
        self._init, self._role, self._verb = init, role, verb

    def spawn(self, fds: list[int], again: bool) -> None:
        self._init.fork(self._verb, self._role, fds)

    def exit_code(self) -> int:
        return self._init.wait_for(self._role)
