"""The agent's handle on the Python that runs `notebook`, and so keeps a session's variables."""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os
import select
import time

from .. import protocol
from ..action import INTERPRETERS, Action, lacking, pipes
from ..command import Environment
from ..init import send_with
from ..loop import read_now
from ..protocol import MAX_PAYLOAD, Refusal
from .init_link import Role
from .session_init import INTERPRETER, SIGNAL
from .state import Session

INTERRUPT = 63
"""A signal of our own, as `os.system` ignores SIGINT and would let the cell go on."""

_ANSWER_SECONDS = 1
_HEADER_BYTES = 5
"""Its frames have a kind and a length, but no id."""


class InterpreterAction(Action):
    """The process that becomes a session's Python.

    Its standard input is a socket, over which it is given each step's streams.
    """

    PRELOADS = False  # `notebook` does, once it is ready to hear of imports.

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

    def __init__(self, session: Session, action: Action) -> None:
        self.account = action.account
        self._session = session
        self._socket = _socket.socket(fileno=action.stdin)
        self._socket.setblocking(False)
        self._unread = bytearray()
        self._open = True
        self._answered = False
        self._env = dict(session.extra)
        self.reported: int | None = None
        """The exit code of the cell."""

    @property
    def exit_code(self) -> int | None:
        return self._session.init.exits.get(INTERPRETER)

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
            self.serve(self._session.loop.wait(self.interest(), None if starting else left), False)
        return self.exit_code is None

    def run(self, streams: list[int]) -> None:
        self.reported = None
        self._send(b"!", streams)

    def renew(self, env: Environment, copy: bool) -> None:
        """Sends only what differs from last time, so that what cells have set stays."""
        usual, names = self._session.setting.env, {*env, *self._env}
        changes = {
            name: env.get(name, usual.get(name))
            for name in names
            if env.get(name) != self._env.get(name)
        }
        self._env = dict(env)
        if changes or copy:
            fd = os.memfd_create("renewal")
            try:
                os.pwrite(fd, marshal.dumps((changes, copy), protocol.MARSHAL_VERSION), 0)
                self._send(b"=", [fd])
            finally:
                os.close(fd)

    def signal(self, number: int) -> None:
        self._session.init.ask(SIGNAL, INTERPRETER, number)

    def interest(self) -> dict[int, int]:
        return {self._socket.fileno(): select.POLLIN} if self._open else {}

    def serve(self, ready: set[int], in_a_cell: bool) -> None:
        if self._socket.fileno() not in ready:
            return
        data = read_now(self._socket.fileno())
        self._open = data != b""
        self._unread += data or b""
        while len(self._unread) >= _HEADER_BYTES:
            end = _HEADER_BYTES + int.from_bytes(self._unread[1:_HEADER_BYTES], "big")
            if end > _HEADER_BYTES + MAX_PAYLOAD:
                self._unread.clear()
                self._open = False
                self.signal(_signal.SIGKILL)
            if len(self._unread) < end:
                return
            kind, payload = self._unread[0], bytes(self._unread[_HEADER_BYTES:end])
            del self._unread[:end]
            if kind == protocol.READY:
                self._answered = True
            elif kind == protocol.EXIT and payload:
                self.reported = payload[0]
            elif kind in protocol.CELL_KINDS and in_a_cell:
                self._session.loop.link.send(kind, payload)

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
            self.signal(_signal.SIGKILL)


class Interpreters:
    """Keeps a session's one interpreter, and starts another when that has died."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._current: Interpreter | None = None
        self._loss_untold = False

    def living(self) -> Interpreter:
        if self._current and not self._current.is_alive():
            self._current.close()
            self._current, self._loss_untold = None, True
        self._current = self._current or self._start()
        return self._current

    def renew(self, env: Environment, copy: bool) -> None:
        """Tells a restored interpreter the session's whole `extra`, as it is now.

        In a copy it also reseeds its generators. It does both before its next cell.
        """
        if self._current:
            self._current.renew(env, copy)

    def after_a_cell(self) -> int:
        """Returns the protocol's word for what became of the variables."""
        lost_earlier, self._loss_untold = self._loss_untold, False
        if self._current and self._current.exit_code is not None:
            self._current.close()
            self._current = None
            return protocol.LOST_NOW
        return protocol.LOST_EARLIER if lost_earlier else protocol.KEPT

    def _start(self, args: tuple[bytes, ...] = ()) -> Interpreter:
        session, owner = self._session, self._session.owner
        action = session.fork(InterpreterAction, Role(session.init, INTERPRETER), owner.account)
        if not action.has(INTERPRETERS["python"]):
            action.dismiss()
            raise lacking("python")
        action.start("python", [*args], session.extra, owner.cwd)
        interpreter = Interpreter(session, action)
        session.old_pipes.add(action.stdout)
        session.old_pipes.add(action.stderr)
        alive = interpreter.is_alive(starting=True)
        action.hang_up()
        if not alive:
            interpreter.close()
            if not args:  # The image's IPython may be at fault, and this leaves it out.
                return self._start((b"plain",))
            raise Refusal(f"python3 exited with code {interpreter.exit_code} as it started")
        return interpreter
