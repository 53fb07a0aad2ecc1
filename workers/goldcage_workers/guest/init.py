"""Init: process 1 of the action's PID namespace.

It forks the action, and outlives all that it starts.

Init never sees the host's stream or a tenant's data, so a process forked from it
carries nothing of an earlier action in its memory.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import marshal
import os

from . import linux, loader, orders
from .user import MAX_OPEN_FILES, become_user

_CONTROL_FD = 16
_FIRST, _AGAIN, _SESSION = b"1", b"2", b"3"
_MAX_CODE = 1 << 17
_TAKE_TERMINAL = 0x540E


class Resume(BaseException):
    """Unwinds the action's process out of the agent's code, for its interpreter to go on."""


class Init:
    """Forks the init process, and is the agent's handle on it."""

    def __init__(self, root: str) -> None:
        self._control, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        linux.unshare(linux.NEW_PID)
        self.pid = os.fork()
        if self.pid == 0:
            self._control.close()
            _run_as_init(theirs.detach(), root)
        theirs.close()

    def await_start(self) -> None:
        """Waits until init has mounted /proc. It must be called once, before anything else."""
        self.exit_code()

    def fileno(self) -> int:
        """Returns a descriptor that is readable once the action and its descendants are gone."""
        return self._control.fileno()

    def spawn(self, fds: list[int], again: bool) -> None:
        """Has init fork an action's process.

        `fds` are stdin, stdout, stderr, the socket for orders and perhaps a `cgroup.procs`.
        """
        send_with(self._control, _AGAIN if again else _FIRST, fds)

    def hand_over(self, modules: list[loader.Module]) -> _socket.socket:
        """Has the last module's `serve` take init's place, on the socket returned."""
        self._control.send(_SESSION)
        self._control.send(marshal.dumps(modules))
        return self._control

    def stop(self) -> None:
        os.kill(self.pid, linux.SIGTERM)

    def exit_code(self) -> int:
        report = self._control.recv(512)
        if len(report) != 1:
            raise OSError(f"the init process died: {report.decode(errors='replace')}")
        return report[0]


def send_with(socket: _socket.socket, message: bytes, fds: list[int]) -> None:
    packed = b"".join(fd.to_bytes(4, "little") for fd in fds)
    socket.sendmsg([message], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)])


def unpack(packed: bytes) -> list[int]:
    return [int.from_bytes(packed[at : at + 4], "little") for at in range(0, len(packed), 4)]


def shell_exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _run_as_init(fd: int, root: str) -> None:
    """Never returns: it exits, or raises `Resume` in an action's process."""
    try:
        os.dup2(fd, _CONTROL_FD)
        os.chroot(root)
        os.chdir("/")
        null = os.open("/dev/null", os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
        os.closerange(3, _CONTROL_FD)
        os.closerange(_CONTROL_FD + 1, MAX_OPEN_FILES)
        linux.mount("proc", "/proc", "proc", linux.NO_SUID | linux.NO_DEV)
        linux.forbid_new_privileges()
        _signal.signal(linux.SIGTERM, _kill_all)
        os.write(_CONTROL_FD, b"\0")
        _serve(_socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET, 0, _CONTROL_FD))
    except Exception as error:
        try:
            os.write(_CONTROL_FD, repr(error).encode())
        finally:
            os._exit(1)
    os._exit(0)


def _serve(control: _socket.socket) -> None:
    while True:
        request, rights, _, _ = control.recvmsg(1, 64)
        if not request:
            return
        if request == _SESSION:
            loader.load(marshal.loads(control.recv(_MAX_CODE)))["serve"](control)  # type: ignore
            return
        fds = unpack(rights[0][2])
        action = os.fork()
        if action == 0:
            control.close()
            become_action(fds, again=request == _AGAIN)
        os.closerange(3, _CONTROL_FD)
        control.send(bytes([_outlive(action)]))


def _outlive(action: int) -> int:
    """Waits for the action, then ends everything else. Returns its exit code."""
    pid = None
    while pid != action:
        pid, status = os.wait()
    # Every orphan becomes this process's child, so no children means no processes.
    while _kill_all():
        try:
            os.wait()
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        except ChildProcessError:
            break
    return shell_exit_code(status)


def _kill_all(*_: object) -> bool:
    try:
        os.kill(-1, linux.SIGKILL)
    except ProcessLookupError:
        return False
    return True


def become_action(fds: list[int], again: bool, terminal: bool = False) -> None:
    try:
        _signal.signal(linux.SIGTERM, _signal.SIG_DFL)
        for cgroup in fds[4:]:
            os.write(cgroup, b"0")
            linux.unshare(linux.NEW_CGROUP)  # So that it is the root, as it is in the view.
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
                file.write(b"0")
        if again:
            # Ports in TIME_WAIT and System V objects outlive their processes.
            linux.unshare(linux.NEW_IPC | linux.NEW_NET)
        become_user(fds[3])
        if terminal:
            linux.ioctl(fds[0], _TAKE_TERMINAL)
    except Exception as error:
        os.write(fds[3], repr(error).encode())
        os._exit(1)
    for number, fd in enumerate(fds[:4]):
        os.dup2(fd, number)
    os.closerange(4, max(fds) + 1)
    orders.follow()
    raise Resume
