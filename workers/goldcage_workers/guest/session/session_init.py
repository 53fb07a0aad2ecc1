"""Init's code in a session. It forks each step, and lets what a step starts outlive it.

No step can signal it, so none ends a session by killing every process in sight.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import time

from ..init import become_action, shell_exit_code, unpack
from .process_tree import INIT, pids, scan, started_by

STEP, INTERPRETER = b"s", b"p"
"""As a request, forks that process. From init, its exit code follows."""
BEGIN, SIGNAL, SWEEP, QUIET = b"b", b"k", b"x", b"q"
"""Requests that get an ANSWER. A role follows BEGIN, and a signal for the interpreter SIGNAL."""
ANSWER = b"="

_MAX_ROUNDS = 100


def serve(control: _socket.socket) -> None:
    _SessionInit(control).serve()


class _SessionInit:
    """Answers the agent's requests, and reaps every process of the session."""

    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self._children: dict[bytes, int] = {}
        self._leader = 0
        self._before: set[int] = set()
        self._earlier: set[int] = set()
        self._wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def serve(self) -> None:
        _signal.set_wakeup_fd(self._wake[1], warn_on_full_buffer=False)
        _signal.signal(_signal.SIGCHLD, lambda *_: None)
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        poller.register(self._wake[0], select.POLLIN)
        while True:
            for fd, _ in poller.poll():
                if fd == self._wake[0]:
                    os.read(fd, 4096)
                    self._reap()
                    continue
                request, rights, _, _ = self._control.recvmsg(2, 64)
                if not request:
                    return
                if rights:
                    self._fork(request, unpack(rights[0][2]))
                else:
                    self._control.send(ANSWER + bytes([self._answer(request)]))

    def _answer(self, request: bytes) -> bool:
        interpreter = self._children.get(INTERPRETER, 0)
        if request == QUIET:
            return self._is_quiet(interpreter)
        if request[:1] == BEGIN:
            self._begin(request[1:])
        elif request == SWEEP:
            self._sweep()
        elif interpreter:
            _kill(interpreter, request[1])
        return True

    def _begin(self, role: bytes) -> None:
        """What is started from now on is this step's."""
        self._leader, self._before = self._children.get(role, 0), pids()
        if self._before <= {INIT, *self._children.values()}:
            self._earlier.clear()
        self._earlier.add(self._leader)
        if role == STEP and self._leader:
            self._before.discard(self._leader)
            _kill(self._leader, _signal.SIGCONT)  # It has been waiting where steps could stop it.

    def _fork(self, role: bytes, fds: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            os.write(fds[3], str(error.strerror).encode())
            pid = -1
        if pid == 0:
            _signal.set_wakeup_fd(-1)
            _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
            self._control.close()
            for fd in self._wake:
                os.close(fd)
            become_action(fds, again=False)
        for fd in fds:
            os.close(fd)
        if pid > 0:
            self._children[role] = pid
        else:
            self._control.send(role + b"\1")

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            for role in [role for role, child in self._children.items() if child == pid]:
                del self._children[role]
                self._control.send(role + bytes([shell_exit_code(status)]))

    def _sweep(self) -> None:
        """Kills the last step's processes, but not the interpreter."""
        for _ in range(_MAX_ROUNDS):
            everyone = scan()
            doomed = started_by(self._leader, everyone, self._before, self._earlier)
            spared = {one.group for pid, one in everyone.items() if pid not in doomed}
            # A whole group dies at once, which no process that keeps forking can outrun.
            groups = {self._leader, *(everyone[pid].group for pid in doomed)} - spared - {0}
            for target in (*(-group for group in groups), *doomed):
                _kill(target, _signal.SIGKILL)
            self._reap()
            if all(everyone[pid].dead for pid in doomed):
                return
            time.sleep(0.002)

    def _is_quiet(self, interpreter: int) -> bool:
        waiting = {INIT, *self._children.values()}
        if any(not one.dead for pid, one in scan().items() if pid not in waiting):
            return False
        try:
            return not interpreter or len(os.listdir(f"/proc/{interpreter}/task")) == 1
        except OSError:
            return False


def _kill(target: int, signal: int) -> None:
    try:
        os.kill(target, signal)
    except ProcessLookupError:
        return
