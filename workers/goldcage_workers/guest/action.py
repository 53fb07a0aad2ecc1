"""The agent's handle on one action's process, from its fork to its order."""

import _socket
import marshal
import os

from . import likeness, network, orders
from .accounts import Account
from .command import Environment
from .init import Init, unpack
from .protocol import Refusal
from .user import WORK
from .view import PYTHON_SCRIPT, SCRIPTS, View

SCRIPT_PATHS = {"python": PYTHON_SCRIPT, "shell": f"{SCRIPTS}/script.sh"}

INTERPRETERS = {"python": b"python3", "shell": b"bash"}

_HOOK_FOLDER = f"{SCRIPTS}/.start"
# An interpreter reads these as it starts, so one that is already waiting would miss them.
_READ_AT_START = (
    *(b"PYTHON", b"LD_", b"LC_", b"LANG", b"LOCPATH", b"GCONV_PATH"),
    *(b"TZ", b"HOME", b"MALLOC_", b"GLIBC_"),
)
_PRELOAD = b"GOLDCAGE_PRELOAD"
_OF_THE_TRACE = (b"TRACEPARENT", b"TRACESTATE")


class Setting:
    """What all of a sandbox's actions have in common.

    `cgroup` is a version 2 cgroup for them, where the guest's own kernel enforces limits. With
    `resumable`, this interpreter is the image's own, and a fork of it can run their scripts.
    Otherwise `likeness` says whether the image's own would be the same.
    """

    def __init__(self, cgroup: str | None, resumable: bool) -> None:
        self.cgroup, self.resumable = cgroup, resumable
        self.likeness = likeness.UNLIKE
        self.env: Environment = {}
        self.images_home = self.hook = self.preloader = b""
        self.memory_mb = self.disk_mb = self.max_processes = 0
        self.cpus = 0.0
        self._events = -1

    def find_likeness(self, view: View) -> None:
        """It is for an interpreter that was started to be held, before anything has run."""
        own = dict(os.environb)
        if rest := own.pop(b"PYTHONPATH").partition(b":")[2]:  # The first is our archive.
            own[b"PYTHONPATH"] = rest
        self.likeness = likeness.UNLIKE
        if not self.resumable and _read_at_start(own) == _read_at_start(self.env):
            self.likeness = likeness.compare(view, _candidates(b"python3", self.env))

    def memory_kills(self) -> int:
        """Counts the guest's kernel's kills. Once it has been asked, any view may ask again."""
        if not self.cgroup:
            return 0
        if self._events < 0:
            self._events = os.open(f"{self.cgroup}/memory.events", os.O_RDONLY)
        lines = os.pread(self._events, 4096, 0).splitlines()
        return sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))


class Action:
    """A process that has become its user, and waits to be told what to run."""

    PRELOADS = True
    """Whether its Python imports the image's modules before the script."""

    def __init__(
        self, init: Init, view: View, setting: Setting, account: Account, *, again: bool = False
    ) -> None:
        """Has `init` fork the process. With `again`, it is not the first action."""
        self.account = account
        self._init = init
        self._view = view
        self._env = account.environment(setting.env, setting.images_home)
        # An interpreter takes its user's home as it starts, and only the hook can preload.
        self._is_plain = self._env is setting.env and _PRELOAD not in self._env
        self._resumable = setting.resumable and self._is_plain
        self._again, self._setting, self._preloaded = again, setting, False
        self._cwd, self._spool = WORK.encode(), ""
        self._orders, theirs = _socket.socketpair()
        self._orders.send(marshal.dumps((*account.ids, setting.max_processes), 4))
        (self.stdin, self.stdout, self.stderr), fds = self._streams()
        fds.append(theirs.detach())
        if setting.cgroup:
            fds.append(os.open(f"{setting.cgroup}/cgroup.procs", os.O_WRONLY))
        try:
            init.spawn(fds, again)
            for fd in fds:
                os.close(fd)
            answer = self._orders.recv(512)
        except ConnectionError:
            answer = b""
        if answer != orders.YES:
            try:
                why = answer.decode(errors="replace") or self._why_it_exited()
            finally:
                os.close(self.stdin)
                self.close()
            raise OSError(f"the action's process did not start: {why}")

    def has(self, program: bytes) -> bool:
        """Says whether the image's own PATH leads to `program`."""
        if program == b"python3" and self._resumable:
            return True
        self._order(orders.LOOK, _candidates(program, self._env), [], {})
        return self._orders.recv(1) == orders.YES

    def is_waiting(self) -> bool:
        self._order(orders.LOOK, [], [], {})
        try:
            return self._orders.recv(1) == orders.NO
        except ConnectionError:
            return False

    def warm_up(self, env: Environment) -> bool:
        """Starts an interpreter ahead, if the image has one and it would suit an action with `env`.

        Returns False if the interpreter exited instead, which leaves this action of no use.
        """
        if self._resumable or not self._suits(env):
            return True
        found = self._setting.likeness if self._is_plain else likeness.UNLIKE
        if found == likeness.ALIKE:
            self._resumable = True
        elif found == likeness.OWN_SITE:
            self._order(orders.SITE, [], [], self._env)
            self._resumable = self.is_waiting()
        elif self.has(b"python3"):
            self._restart([], self._env, SCRIPT_PATHS["python"])
            self._resumable = self._orders.recv(1) == orders.YES
        else:
            return True
        return self._resumable

    def preload(self) -> None:
        """Has a waiting interpreter import its image's modules, or raises `OSError` if it dies.

        In a shared kernel, each action of any kind would wait for that.
        """
        if self._resumable and self._env.get(_PRELOAD) and not (self._again or self._preloaded):
            self._order(orders.PRELOAD, [], [], self._env)
            self._preloaded = True
            if not self.is_waiting():
                raise OSError(f"the image's modules were not preloaded: {self._why_it_exited()}")

    def listen(self, port: int) -> list[int]:
        """Returns a socket that listens on the action's loopback, and its network namespace."""
        self._order(orders.LISTEN, [], [b"%d" % port], {})
        _, rights, _, _ = self._orders.recvmsg(1, 64)
        if not rights:
            raise OSError("the proxy's port could not be opened")
        return unpack(rights[0][2])

    def start(
        self,
        kind: str,
        args: list[bytes],
        extra: Environment,
        cwd: bytes,
        spool: str = "",
        script: str = "",
    ) -> None:
        """`spool` is the path of a file to be standard input, if one is."""
        script = script or SCRIPT_PATHS.get(kind, "")
        env = network.for_user(self._env | extra, self.account)
        self._cwd, self._spool = cwd, spool
        if kind == "command":
            self._order(orders.EXEC, _candidates(args[0], env), args, env)
        elif kind == "shell":
            argv = [b"bash", script.encode(), *args]
            self._order(orders.EXEC, _candidates(b"bash", self._env), argv, env)
        elif kind == "watch":
            self._order(orders.RESUME, [], args, {})
        else:
            waits = self._resumable and self._suits(extra) and script == SCRIPT_PATHS[kind]
            if not waits or self._preloaded_too_soon(env):
                self._restart(args, env, script)
            if self.PRELOADS and env.get(_PRELOAD) and not self._preloaded:
                self._order(orders.PRELOAD, [], [], env)
            self._order(orders.RESUME, [], args, env)

    def hang_up(self) -> None:
        """Closes the socket for orders. A process that still waits for one exits."""
        self._orders.close()

    def close(self) -> None:
        self.hang_up()
        os.close(self.stdout)
        os.close(self.stderr)

    def dismiss(self) -> None:
        """Drops an action that was never started, and waits until its process has exited."""
        os.close(self.stdin)
        self.close()
        self._init.exit_code()

    def _why_it_exited(self) -> str:
        code = self._init.exit_code()
        os.set_blocking(self.stderr, False)
        try:
            said = os.read(self.stderr, 512).decode(errors="replace").strip()
        except BlockingIOError:
            said = ""
        return said or f"exit code {code}"

    def _streams(self) -> tuple[list[int], list[int]]:
        return pipes(self.account)

    def _suits(self, extra: Environment) -> bool:
        return all(
            self._env.get(name) == value
            for name, value in extra.items()
            if name.startswith(_READ_AT_START) or name == _PRELOAD
        )

    def _preloaded_too_soon(self, env: Environment) -> bool:
        """A module may have read any variable as it was imported."""
        if not self._preloaded:
            return False
        if any(name not in _OF_THE_TRACE for name, _ in env.items() - self._env.items()):
            return True
        self._order(orders.RECONSIDER, [], [], {})
        return self._orders.recv(1) != orders.NO

    def _restart(self, args: list[bytes], env: Environment, script: str) -> None:
        self._preloaded = False
        self._give_hook("sitecustomize", self._setting.hook)
        if env.get(_PRELOAD):
            self._give_hook("goldcage_preload", self._setting.preloader)
        path = b":".join(filter(None, (_HOOK_FOLDER.encode(), env.get(b"PYTHONPATH"))))
        argv = [b"python3", script.encode(), *args]
        env = env | {b"PYTHONPATH": path}
        self._order(orders.RESTART, _candidates(b"python3", self._env), argv, env)

    def _give_hook(self, name: str, source: bytes) -> None:
        folder = self._view.root + _HOOK_FOLDER
        if not os.path.exists(f"{folder}/{name}.py"):  # Or another may be reading it.
            os.makedirs(folder, exist_ok=True)
            with open(f"{folder}/{name}.py", "wb") as hook:
                hook.write(source)

    def _order(self, verb: int, paths: list[bytes], argv: list[bytes], env: Environment) -> None:
        data = marshal.dumps((verb, paths, argv, env, self._cwd, self._spool), 4)
        try:  # noqa: SIM105
            self._orders.sendall(len(data).to_bytes(4, "big") + data)
        except ConnectionError:
            pass  # It has exited, and init will say how.


def lacking(kind: str) -> Refusal:
    missing = INTERPRETERS[kind].decode()
    return Refusal(f"the image has no {missing}; run a command, or use an image with it")


def pipes(owner: Account) -> tuple[list[int], list[int]]:
    """Makes the three standard streams. Returns the agent's ends, and the action's."""
    # /dev/stdout and its kin can be opened only by the pipe's owner.
    os.seteuid(owner.uid)
    try:
        stdin, stdout, stderr = os.pipe(), os.pipe(), os.pipe()
    finally:
        os.seteuid(0)
    return [stdin[1], stdout[0], stderr[0]], [stdin[0], stdout[1], stderr[1]]


def _read_at_start(env: Environment) -> Environment:
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _candidates(program: bytes, env: Environment) -> list[bytes]:
    if b"/" in program:
        return [program]
    folders = env.get(b"PATH", b"").split(b":") if program else []
    return [os.path.join(folder or b".", program) for folder in folders]
