"""Init's code in a session. It forks each step, and lets what a step starts outlive it.

No step can signal it, so none ends a session by killing every process in sight.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import select
import sys
import time

from ..init import Resume, become_action, shell_exit_code, unpack
from ..protocol import EARLIER_ENDED, EARLIER_KILLED, KILLED_FOR_MEMORY, STEPS
from . import watcher
from .oom_killer import OomKiller
from .process_tree import INIT, Process, family_of, kill, pids, scan, started_by

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

INTERPRETER_ROLES, ANSWER = range(0xFFFF0000, 0xFFFFFFFF), 0xFFFFFFFF
"""Roles, beside the commands' ids. Init tells each exit as a role and a code, in eight bytes."""
FORK, FORK_ON_TERMINAL, FORK_WATCHER = b"f", b"t", b"w"
"""Requests that come with descriptors, for a role."""
BEGIN, PID, SIGNAL, DEATHS, SWEEP, QUIET = b"b", b"p", b"k", b"d", b"x", b"q"
"""Requests that get an ANSWER. The first four are about a role."""
SIGNAL_GROUP, RESIZED, END = b"g", b"r", b"e"
"""The same, about a process's pid."""
FREE_MEMORY = b"m"
"""A request that gets no answer. It has 1 if the host insists, and the time."""

_MAX_ROUNDS = 100


def message(verb: bytes, subject: int, value: int = 0) -> bytes:
    return verb + subject.to_bytes(4, "big") + value.to_bytes(8, "big")


def serve(control: _socket.socket) -> None:
    _SessionInit(control).serve()


class _SessionInit:
    """Answers the agent's requests, and reaps every process of the session."""

    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self._children: dict[int, int] = {}
        self._leader = 0
        self._before: set[int] = set()
        self._earlier: set[int] = set()
        self._oom_killer = OomKiller()
        self._kills = 0
        self._starved: set[int] = set()
        """The processes' ids that have had one of their family killed for memory."""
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
                request, rights, _, _ = self._control.recvmsg(13, 64)
                if not request:
                    return
                subject, value = divmod(int.from_bytes(request[1:], "big"), 1 << 64)
                if rights:
                    self._fork(request[:1], subject, unpack(rights[0][2]))
                elif request[:1] == FREE_MEMORY:
                    self._free_memory(bool(subject), value / 1e9)
                else:
                    self._tell(ANSWER, self._answer(request[:1], subject, value))

    def _tell(self, role: int, value: int) -> None:
        self._control.send(role.to_bytes(4, "big") + value.to_bytes(4, "big"))

    def _answer(self, verb: bytes, subject: int, signal: int) -> int:
        if verb == QUIET:
            return self._is_quiet()
        if verb == DEATHS:
            return self._deaths(subject)
        if verb == PID:
            return self._children.get(subject, 0)
        if verb == BEGIN:
            self._begin(subject)
        elif verb == SWEEP:
            self._sweep()
        elif verb == SIGNAL and subject in self._children:
            kill(self._children[subject], signal)
        elif verb != SIGNAL and subject in self._children.values():  # Or the pid may be another's.
            self._act_on(subject, verb, signal)
        return True

    def _act_on(self, leader: int, verb: bytes, signal: int) -> None:
        if verb == SIGNAL_GROUP:
            kill(-leader, signal)
        elif verb == RESIZED:  # gVisor's terminals do not send this themselves.
            for pid in (pid for pid, one in scan().items() if one.session == leader):
                kill(pid, _signal.SIGWINCH)
        else:
            kill(-leader, _signal.SIGSTOP)
            self._kill_all(leader, lambda everyone: family_of(leader, everyone))

    def _begin(self, role: int) -> None:
        """What is started from now on is this step's."""
        self._leader, self._before = self._children.get(role, 0), pids()
        self._kills = 0
        if self._before <= self._waiting():
            self._earlier.clear()
        self._earlier.add(self._leader)
        if role == STEPS and self._leader:
            self._before.discard(self._leader)
            kill(self._leader, _signal.SIGCONT)  # It has been waiting where steps could stop it.

    def _free_memory(self, insist: bool, asked: float) -> None:
        victims, everyone = self._oom_killer.relieve(insist, asked)
        own = {self._leader, *started_by(self._leader, everyone, self._before, self._earlier)}
        for pid in victims:
            self._kills |= KILLED_FOR_MEMORY if pid in own else EARLIER_KILLED
        for role, leader in self._children.items():
            if victims and _is_beside(role) and victims & family_of(leader, everyone):
                self._starved.add(role)

    def _deaths(self, role: int) -> int:
        if _is_beside(role):
            starved = role in self._starved
            self._starved.discard(role)
            return KILLED_FOR_MEMORY * starved
        earlier = self._before - {INIT, self._leader}
        ended = bool(earlier) and not earlier <= pids()
        return self._kills | EARLIER_ENDED * ended

    def _fork(self, verb: bytes, role: int, fds: list[int]) -> None:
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
            if _is_beside(role):  # It may be signalled before it is its program.
                _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
            if verb == FORK_WATCHER:
                _become_watcher(fds)
            become_action(fds, again=False, terminal=verb == FORK_ON_TERMINAL)
        for fd in fds:
            os.close(fd)
        if pid < 0:
            return self._tell(role, 1)
        self._children[role] = pid
        if _is_beside(role):  # It is none of the running step's.
            self._before.add(pid)
            self._earlier.add(pid)
        return None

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
                self._tell(role, shell_exit_code(status))

    def _sweep(self) -> None:
        """Kills the last step's processes, but no interpreter."""
        if self._leader and self._leader not in self._before:
            kill(-self._leader, _signal.SIGSTOP)  # A fork bomb would starve the scan.
        parts = self._before, self._earlier
        self._kill_all(self._leader, lambda everyone: started_by(self._leader, everyone, *parts))

    def _kill_all(self, leader: int, choose: "Callable[[dict[int, Process]], set[int]]") -> None:
        for _ in range(_MAX_ROUNDS):
            everyone = scan()
            doomed = choose(everyone)
            spared = {one.group for pid, one in everyone.items() if pid not in doomed}
            # A whole group dies at once, which no process that keeps forking can outrun.
            groups = {leader, *(everyone[pid].group for pid in doomed)} - spared - {0}
            for target in (*(-group for group in groups), *doomed):
                kill(target, _signal.SIGKILL)
            self._reap()
            if all(everyone[pid].dead for pid in doomed):
                return
            time.sleep(0.002)

    def _waiting(self) -> set[int]:
        """Gives the processes that are there with nothing running."""
        return {INIT, *(pid for role, pid in self._children.items() if not _is_beside(role))}

    def _is_quiet(self) -> bool:
        waiting = self._waiting()
        if any(not (one.dead or one.passive or pid in waiting) for pid, one in scan().items()):
            return False
        interpreters = (pid for role, pid in self._children.items() if role in INTERPRETER_ROLES)
        try:
            return all(len(os.listdir(f"/proc/{pid}/task")) == 1 for pid in interpreters)
        except OSError:
            return False


def _become_watcher(fds: list[int]) -> None:
    """It is this very interpreter that goes on, so the image needs no program for it."""
    try:
        become_action(fds, again=False)
    except Resume:
        watcher.main(os.fsencode(sys.argv[1]), bool(sys.argv[2]))
    finally:
        os._exit(1)


def _is_beside(role: int) -> bool:
    return role != STEPS and role not in INTERPRETER_ROLES


def _make_expendable() -> None:
    """Has a kernel that runs out of memory kill this process before init or the agent."""
    try:
        fd = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    except OSError:
        return
    os.write(fd, b"1000")
    os.close(fd)
