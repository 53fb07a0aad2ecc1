"""Init's code in a session. It forks each step, and lets what a step starts outlive it.

No step can signal it, so none ends a session by killing every process in sight.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import time

from ..init import become_action, shell_exit_code, unpack
from ..protocol import EARLIER_ENDED, EARLIER_KILLED, KILLED_FOR_MEMORY
from .oom_killer import OomKiller
from .process_tree import INIT, kill, pids, scan, started_by

STEP, INTERPRETER = b"s", b"p"
"""As a request, forks that process. From init, its exit code follows."""
BEGIN, SIGNAL, SWEEP, QUIET, DEATHS = b"b", b"k", b"x", b"q", b"d"
"""Requests that get an ANSWER. A role follows BEGIN, and a signal for the interpreter SIGNAL."""
ANSWER = b"="
FREE_MEMORY = b"m"
"""A request that gets no answer. A byte follows, 1 if the host insists, and then the time."""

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
        self._oom_killer = OomKiller()
        self._kills = 0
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
                request, rights, _, _ = self._control.recvmsg(10, 64)
                if not request:
                    return
                if rights:
                    self._fork(request, unpack(rights[0][2]))
                elif request[:1] == FREE_MEMORY:
                    self._free_memory(bool(request[1]), int.from_bytes(request[2:], "big") / 1e9)
                else:
                    self._control.send(ANSWER + bytes([self._answer(request)]))

    def _answer(self, request: bytes) -> int:
        interpreter = self._children.get(INTERPRETER, 0)
        if request == QUIET:
            return self._is_quiet(interpreter)
        if request == DEATHS:
            return self._deaths()
        if request[:1] == BEGIN:
            self._begin(request[1:])
        elif request == SWEEP:
            self._sweep()
        elif interpreter:
            kill(interpreter, request[1])
        return True

    def _begin(self, role: bytes) -> None:
        """What is started from now on is this step's."""
        self._leader, self._before = self._children.get(role, 0), pids()
        self._kills = 0
        if self._before <= {INIT, *self._children.values()}:
            self._earlier.clear()
        self._earlier.add(self._leader)
        if role == STEP and self._leader:
            self._before.discard(self._leader)
            kill(self._leader, _signal.SIGCONT)  # It has been waiting where steps could stop it.

    def _free_memory(self, insist: bool, asked: float) -> None:
        victims, everyone = self._oom_killer.relieve(insist, asked)
        own = {self._leader, *started_by(self._leader, everyone, self._before, self._earlier)}
        for pid in victims:
            self._kills |= KILLED_FOR_MEMORY if pid in own else EARLIER_KILLED

    def _deaths(self) -> int:
        earlier = self._before - {INIT, self._leader}
        ended = bool(earlier) and not earlier <= pids()
        return self._kills | EARLIER_ENDED * ended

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
            _make_expendable()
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
        if self._leader and self._leader not in self._before:
            kill(-self._leader, _signal.SIGSTOP)  # A fork bomb would starve the scan.
        for _ in range(_MAX_ROUNDS):
            everyone = scan()
            doomed = started_by(self._leader, everyone, self._before, self._earlier)
            spared = {one.group for pid, one in everyone.items() if pid not in doomed}
            # A whole group dies at once, which no process that keeps forking can outrun.
            groups = {self._leader, *(everyone[pid].group for pid in doomed)} - spared - {0}
            for target in (*(-group for group in groups), *doomed):
                kill(target, _signal.SIGKILL)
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


def _make_expendable() -> None:
    """Has a kernel that runs out of memory kill this process before init or the agent."""
    try:
        fd = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    except OSError:
        return
    os.write(fd, b"1000")
    os.close(fd)
