"""Does init's work with a new bubblewrap for each action."""

import _socket
import os

from .. import linux, loader
from ..action import SCRIPT_PATHS
from ..init import Init, shell_exit_code
from . import entry, hardware

BWRAP_VARIABLE = "GOLDCAGE_BWRAP"
"""The command that runs the host's bwrap here, in words with spaces between."""
ENTRY_FOLDER = "/run/entry"
BASE = "/run/base"

NAMESPACES = (
    "--unshare-pid",
    "--unshare-net",
    "--unshare-ipc",
    "--unshare-uts",
    "--unshare-cgroup",
)
_CONFINED = [
    *NAMESPACES,
    *("--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"),
]


class Jailer(Init):
    """Stands in for `Init`, and starts each action in a new bubblewrap jail.

    With `own_image`, the interpreter that enters a jail is the one in its view.
    """

    def __init__(self, root: str, init: Init, own_image: bool) -> None:
        self._init = init
        self._pid = self._ended = -1
        home = f"{'' if own_image else entry.VIEW}/proc/self/fd/{entry.HOME_FD}"
        self._env = {**os.environ, "PYTHONPATH": home}
        self._argv = [*self._env.pop(BWRAP_VARIABLE).split(), *_CONFINED]
        if own_image:
            self._argv += ["--dev-bind", root, "/", "--proc", "/proc"]
        else:
            self._argv += ["--cap-add", "CAP_SYS_CHROOT", "--ro-bind", BASE, "/"]
            self._argv += ["--dev-bind", root, entry.VIEW, "--proc", f"{entry.VIEW}/proc"]
        for path in hardware.IN_PROC:
            self._argv += ["--ro-bind", root + path, path if own_image else entry.VIEW + path]
        self._argv += ["/usr/bin/python3", SCRIPT_PATHS["python"]]

    def fileno(self) -> int:
        """Returns a descriptor that is readable once the action is gone.

        `exit_code` ends its descendants.
        """
        return self._ended

    def spawn(self, fds: list[int], again: bool) -> None:
        folder = os.open(ENTRY_FOLDER, os.O_RDONLY)
        fds = [*fds, folder]
        spare = max(fds) + 1
        # Each takes its place in the list as its number, which another may have now.
        steps: list[tuple[int, ...]] = [
            (os.POSIX_SPAWN_DUP2, fd, spare + place) for place, fd in enumerate(fds)
        ]
        for place in range(len(fds)):
            steps.append((os.POSIX_SPAWN_DUP2, spare + place, place))
            steps.append((os.POSIX_SPAWN_CLOSE, spare + place))
        try:
            self._pid = os.posix_spawn(
                self._argv[0], self._argv, self._env, file_actions=steps, setpgroup=0
            )
        finally:
            os.close(folder)
        self._ended = os.pidfd_open(self._pid)

    def hand_over(self, modules: list[loader.Module]) -> _socket.socket:
        return self._init.hand_over(modules)

    def stop(self) -> None:
        """Kills the jail's process group.

        That holds its process 1, which takes all the rest with it.
        """
        os.killpg(self._pid, linux.SIGKILL)

    def exit_code(self) -> int:
        os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        self.stop()
        os.close(self._ended)
        code = shell_exit_code(os.waitpid(self._pid, 0)[1])
        try:
            # The jail's process 1 is now our child, and is reaped only when the jail is empty.
            while True:
                os.waitpid(-self._pid, 0)
        except ChildProcessError:
            return code
