"""A command that runs beside a session's steps, with live input and perhaps a terminal."""

import os
import select

from .. import linux, protocol
from ..action import Action
from ..streams import Streams
from ..view import SCRIPTS, SPOOL
from . import terminal
from .in_session import InSession
from .init_link import Role
from .session_init import END, FORK, FORK_ON_TERMINAL, FORK_WATCHER, PID, RESIZED, SIGNAL_GROUP

_SUFFIXES = {"python": "py", "shell": "sh"}
_NO_CAP = 1 << 62
_COUNT_UNREAD = 0x541B
_TERMINAL_BYTES = 5 << 16
"""More than any kernel's terminal holds."""


class _PacedStreams(Streams):
    """Sends all of the output, but no faster than the host gives credit for it."""

    def __init__(self, link: protocol.Link, stdout: int, stderr: int) -> None:
        super().__init__(link, stdout, stderr, _NO_CAP)
        self._credit = protocol.OUTPUT_WINDOW

    def credit(self, payload: bytes) -> None:
        self._credit += int.from_bytes(payload, "big")

    def renew_credit(self) -> None:
        self._credit = protocol.OUTPUT_WINDOW

    def interest(self) -> dict[int, int]:
        return super().interest() if self._credit > 0 else {}

    def patience(self) -> None:
        return None

    def serve(self, ready: set[int]) -> None:
        for fd in ready & self.open:
            self._pass_on(fd)

    def _send(self, kind: int, payload: bytes) -> None:
        self._credit -= len(payload) + protocol.FRAME_COST
        super()._send(kind, payload)


class Process(InSession):
    """Runs a task under an id of its own. Stopping it ends its descendants, and nothing else."""

    _action: Action | None = None
    _script = ""
    _uncredited = 0

    def _load(self) -> bytes:
        task, session = self._task, self._session
        if task.kind in _SUFFIXES:
            self._script = f"{SCRIPTS}/process-{self.number}.{_SUFFIXES[task.kind]}"
        self._load_inputs(self._script, f"{SPOOL}.{self.number}")
        made, verb = Action, FORK_WATCHER if task.kind == "watch" else FORK
        if task.terminal:
            made, verb = terminal.OnTerminal, FORK_ON_TERMINAL
            task.env = terminal.variables(session.extra) | task.env
        self._env = self._environment(saves=False)
        role = Role(self._init, self.number, verb)
        self._action = session.fork(made, role, self._as_user.account)
        session.check_interpreter(self._action, task.kind)
        self._pid = self._init.ask(PID, self.number)
        return self._pid.to_bytes(4, "big")

    def _start(self) -> Streams:
        task, action = self._task, self._action
        assert action
        self._stdin, self._unwritten, self._last_piece = action.stdin, bytearray(), False
        os.set_blocking(self._stdin, False)
        self._terminal, stderr = -1, action.stderr
        if task.terminal:
            self._terminal = stderr = action.stdout
            terminal.resize(self._terminal, task.terminal)
        action.start(task.kind, task.args, self._env, task.cwd, self._spool, self._script)
        streams = self._paced = _PacedStreams(self._exchange, action.stdout, stderr)
        self._handlers = {
            (self.number, protocol.CREDIT): streams.credit,
            (self.number, protocol.FEED): self._feed,
            (self.number, protocol.SIGNAL): self._signal,
            (self.number, protocol.RESIZE): self._resize,
        }
        self._loop.handlers.update(self._handlers)
        return streams

    def interest(self) -> dict[int, int]:
        wanted = super().interest()
        return wanted | {self._stdin: select.POLLOUT} if self._unwritten else wanted

    def serve(self, ready: set[int]) -> None:
        if self._stdin in ready:
            self._write()
        super().serve(ready)

    def restored(self) -> None:
        self._paced.renew_credit()
        self._uncredited = 0
        if self._stdin < 0 or self._last_piece:
            self._exchange.send(protocol.CREDIT)

    def _feed(self, data: bytes) -> None:
        if self._stdin >= 0:
            self._unwritten += terminal.keys(self._terminal, data) if self._task.terminal else data
            self._uncredited += len(data)
            self._last_piece = not data
            self._write()

    def _write(self) -> None:
        try:
            if self._unwritten:
                del self._unwritten[: os.write(self._stdin, self._unwritten)]
                count = max(0, self._uncredited - len(self._unwritten))
                self._uncredited -= count
                self._exchange.send(protocol.CREDIT, count.to_bytes(4, "big"))
        except BlockingIOError:
            return
        except OSError:
            self._exchange.send(protocol.CREDIT)
            self._close_stdin()
        if self._last_piece and not self._unwritten:
            self._close_stdin()

    def _close_stdin(self) -> None:
        if self._stdin >= 0:
            os.close(self._stdin)
        self._stdin = -1
        self._unwritten.clear()

    def _signal(self, number: bytes) -> None:
        self._init.ask(SIGNAL_GROUP, self._pid, number[0])
        self._exchange.send(protocol.APPLIED)

    def _resize(self, size: bytes) -> None:
        terminal.resize(self._terminal, size)
        self._init.ask(RESIZED, self._pid)
        self._exchange.send(protocol.APPLIED)

    def _stop(self) -> None:
        self._init.ask(END, self._pid)

    def _end(self) -> bytes:
        for key in *self._handlers, (self.number, protocol.STOP):
            del self._loop.handlers[key]
        self._close_stdin()
        self._tell_deaths()
        # What it leaves behind may go on writing, and none of this has credit.
        self._finish_streams(_TERMINAL_BYTES if self._task.terminal else self._most_unread())
        if self._task.terminal:
            assert self._action
            os.close(self._action.stderr)
        return self._report()

    def _most_unread(self) -> int:
        counts = (linux.ioctl(fd, _COUNT_UNREAD, bytes(4)) for fd in self._streams.outputs)
        return 1 + max(int.from_bytes(count, "little") for count in counts)

    def _abandon(self) -> None:
        if self._action:
            self._init.ask(END, self._init.ask(PID, self.number))  # A step may have stopped it.
            self._action.dismiss()
        self._clear_up()

    def _clear_up(self) -> None:
        super()._clear_up()
        self._remove(self._script)
        self._init.exits.pop(self.number, None)
        if self._action:
            self._action.hang_up()
