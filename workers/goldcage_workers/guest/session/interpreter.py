"""The agent's handle on the Python that runs `notebook`, and so keeps a session's variables."""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import time

from .. import protocol
from ..action import Action, pipes
from ..init import send_with
from ..protocol import HEADER_BYTES, MAX_PAYLOAD
from ..relay import read_now
from .background import Background
from .running import Running
from .session_init import INTERPRETER, SIGNAL, SWEEP

INTERRUPT = 63
"""A signal of our own, as `os.system` ignores SIGINT and would let the cell go on."""

# Seconds after STOP. Some libraries' native code listens only for SIGINT.
_ESCALATION = ((0, INTERRUPT), (1, _signal.SIGINT), (3, _signal.SIGKILL))
_ANSWER_SECONDS = 1


class InterpreterAction(Action):
    """The process that becomes a session's Python.

    Its standard input is a socket, over which it is given each step's streams.
    """

    def _streams(self) -> tuple[list[int], list[int]]:
        ours, theirs = pipes(self.account)
        os.close(ours[0])
        os.close(theirs[0])
        ours[0], theirs[0] = (end.detach() for end in _socket.socketpair())
        return ours, theirs


class Interpreter:
    """Talks to a session's Python over its socket.

    A step can write to the socket too, so what comes from it is only ever passed on.
    """

    def __init__(self, background: Background, action: Action) -> None:
        self.account = action.account
        self._background = background
        self._socket = _socket.socket(fileno=action.stdin)
        self._socket.setblocking(False)
        self._unread = bytearray()
        self._open = True
        self._answered = False
        self.reported: int | None = None
        """The exit code of the cell."""

    @property
    def exit_code(self) -> int | None:
        return self._background.session_init.exits.get(INTERPRETER)

    def is_alive(self, starting: bool = False) -> bool:
        """Says whether the interpreter still runs.

        It asks, since one that was killed a moment ago may not have been reaped yet.
        """
        self._answered = False
        self._send(b"?", [])
        deadline = time.monotonic() + _ANSWER_SECONDS
        while not self._answered and self.exit_code is None:
            left = deadline - time.monotonic()
            if left <= 0 and not starting:
                break  # One of its threads is busy, or it is stopped; the step's timeout holds.
            self.serve(self._background.wait(self.interest(), None if starting else left), False)
        return self.exit_code is None

    def run(self, streams: list[int]) -> None:
        self.reported = None
        self._send(b"!", streams)

    def interest(self) -> dict[int, int]:
        return {self._socket.fileno(): select.POLLIN} if self._open else {}

    def serve(self, ready: set[int], in_a_cell: bool) -> None:
        if self._socket.fileno() not in ready:
            return
        try:
            data = read_now(self._socket.fileno())
        except ConnectionError:
            data = b""
        self._open = data != b""
        self._unread += data or b""
        while len(self._unread) >= HEADER_BYTES:
            end = HEADER_BYTES + int.from_bytes(self._unread[1:HEADER_BYTES], "big")
            if end > HEADER_BYTES + MAX_PAYLOAD:
                self._unread.clear()
                self._open = False
                self._background.session_init.ask(SIGNAL + bytes([_signal.SIGKILL]))
            if len(self._unread) < end:
                return
            kind, payload = self._unread[0], bytes(self._unread[HEADER_BYTES:end])
            del self._unread[:end]
            if kind == protocol.READY:
                self._answered = True
            elif kind == protocol.EXIT and payload:
                self.reported = payload[0]
            elif kind in protocol.CELL_KINDS and in_a_cell:
                self._background.link.send(kind, payload)

    def close(self) -> None:
        self._socket.close()

    def _send(self, request: bytes, fds: list[int]) -> None:
        try:
            if fds:
                send_with(self._socket, request, fds)
            else:
                self._socket.send(request)
        except OSError:
            # It has died, or has become a program that will never answer.
            self._background.session_init.ask(SIGNAL + bytes([_signal.SIGKILL]))


class RunningCell(Running):
    """A step in the interpreter. It is interrupted first, so that the variables survive."""

    def __init__(
        self, background: Background, interpreter: Interpreter, spool: str | None, cap: int
    ) -> None:
        ours, theirs = pipes(interpreter.account)
        if spool:
            os.close(theirs[0])
            theirs[0] = os.open(spool, os.O_RDONLY)
        super().__init__(background, ours, cap)
        self._interpreter = interpreter
        self._signals: list[tuple[float, int]] = []
        interpreter.run(theirs)
        for fd in theirs:
            os.close(fd)

    def _exit_code(self) -> int | None:
        if self._interpreter.exit_code is not None:
            return self._interpreter.exit_code
        # Once it has been sent SIGKILL, the variables are lost whatever it last said.
        return None if self._stopped and not self._signals else self._interpreter.reported

    def _stop(self) -> None:
        now = time.monotonic()
        self._signals = [(now + delay, signal) for delay, signal in _ESCALATION]
        self._escalate()

    def _interest(self) -> dict[int, int]:
        return super()._interest() | self._interpreter.interest()

    def _serve(self, ready: set[int]) -> None:
        super()._serve(ready)
        self._interpreter.serve(ready, in_a_cell=True)
        if self._interpreter.reported is None:
            self._escalate()

    def _escalate(self) -> None:
        if self._signals and time.monotonic() >= self._signals[0][0]:
            self._session_init.ask(SIGNAL + bytes([self._signals.pop(0)[1]]))
            self._session_init.ask(SWEEP)
