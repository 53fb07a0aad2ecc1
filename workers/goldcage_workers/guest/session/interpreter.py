"""The agent's handles on the Pythons that run `notebook`, and so keep a session's variables."""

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
from .session_init import END, INTERPRETER_ROLES, PID, SIGNAL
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

    def __init__(self, session: Session, action: Action, role: int, cwd: bytes) -> None:
        self.account, self.role = action.account, role
        self.cwd = cwd
        """Where it started."""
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
        return self._session.init.exits.get(self.role)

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

    def run(self, streams: list[int], *, stays: bool) -> None:
        """With `stays`, the cell runs where the last one left off, and not in its own cwd."""
        self.reported = None
        self._send(b"!" if stays else b">", streams)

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
        self._session.init.ask(SIGNAL, self.role, number)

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

    def end(self) -> None:
        """Kills it with what it started. It waits, or the next in its role would get its exit."""
        init = self._session.init
        init.ask(END, init.ask(PID, self.role))
        init.wait_for(self.role)
        self.close()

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
    """Keeps a session's interpreters by name, and starts another when one has died.

    The default one's name is empty. The host limits how many there are.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._by_name: dict[bytes, Interpreter] = {}
        self._losses_untold: set[bytes] = set()
        self._folders: dict[bytes, bytes] = {}
        """Where each name began, until it is stopped."""

    def living(self, name: bytes, cwd: bytes) -> Interpreter:
        """A new name begins in `cwd`. After a death, it begins again where it first did."""
        if name in self._by_name and not self._by_name[name].is_alive():
            self._by_name.pop(name).close()
            self._losses_untold.add(name)
        if name not in self._by_name:
            usual = cwd if name else self._session.owner.cwd
            first = self._folders.get(name, usual)
            try:
                self._by_name[name] = self._start(first)
            except Refusal:
                if first == usual:
                    raise
                self._by_name[name] = self._start(usual)  # That folder may have gone.
            self._folders.setdefault(name, usual)
        return self._by_name[name]

    def renew(self, env: Environment, copy: bool) -> None:
        """Tells each restored interpreter the session's whole `extra`, as it is now.

        In a copy it also reseeds its generators. It does both before its next cell.
        """
        for interpreter in self._by_name.values():
            interpreter.renew(env, copy)

    def after_a_cell(self, name: bytes) -> int:
        """Returns the protocol's word for what became of the variables."""
        lost_earlier = name in self._losses_untold
        self._losses_untold.discard(name)
        if self._by_name[name].exit_code is not None:
            self._by_name.pop(name).close()
            return protocol.LOST_NOW
        return protocol.LOST_EARLIER if lost_earlier else protocol.KEPT

    def stop(self, name: bytes) -> None:
        self._losses_untold.discard(name)
        self._folders.pop(name, None)
        if interpreter := self._by_name.pop(name, None):
            interpreter.end()

    def _start(self, cwd: bytes, args: tuple[bytes, ...] = ()) -> Interpreter:
        session, taken = self._session, {each.role for each in self._by_name.values()}
        role = next(each for each in INTERPRETER_ROLES if each not in taken)
        action = session.fork(InterpreterAction, Role(session.init, role), session.owner.account)
        if not action.has(INTERPRETERS["python"]):
            action.dismiss()
            raise lacking("python")
        action.start("python", [*args], session.extra, cwd)
        interpreter = Interpreter(session, action, role, cwd)
        session.old_pipes.add(action.stdout)
        session.old_pipes.add(action.stderr)
        alive = interpreter.is_alive(starting=True)
        action.hang_up()
        if not alive:
            interpreter.close()
            if not args:  # The image's IPython may be at fault, and this leaves it out.
                return self._start(cwd, (b"plain",))
            raise Refusal(f"python3 exited with code {interpreter.exit_code} as it started")
        return interpreter
