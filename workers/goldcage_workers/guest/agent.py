"""Answers the host: greets, takes a task, runs it and reports."""

import errno
import marshal
import os

from . import files, hardware, loader, protocol
from .accounts import USUAL, Account
from .action import INTERPRETERS, SCRIPT_PATHS, Action, Environment, Setting
from .as_action_user import AsActionUser, InView
from .init import Init
from .protocol import Link, Refusal
from .proxy_listener import ProxyListener
from .relay import Relay
from .view import READ_ONLY, View


class Agent:
    """Serves the host's requests inside a sandbox, as root.

    `image` is where the image is mounted, `scratch` an empty file system, and `system` one of
    `view`'s words for what becomes of the image.

    `cgroup` and `resumable` are as in `Setting`. An interpreter that is resumable must be held
    as `orders` describes, and `set_stage` must be called before `serve`; that raises `Resume`
    in each fork.
    """

    def __init__(
        self,
        image: str,
        scratch: str,
        system: str = READ_ONLY,
        cgroup: str | None = None,
        resumable: bool = False,
    ) -> None:
        self._place = image, scratch, system
        self._setting = Setting(cgroup, resumable)
        self._stage: tuple[View, Init] | None = None
        self._action: Action | None = None
        self._turns = 0
        self._python_waits = True
        self._furnished = self._greeted = False

    def serve(self, fd: int, out: int | None = None) -> bool:
        """Serves until the host leaves. Returns False if it asked for nothing but greetings."""
        link, worked = Link(fd, out), False
        try:
            while True:
                kind, payload = link.receive()
                if kind == protocol.HELLO:
                    self._greet(link, payload)
                elif kind == protocol.PREPARE:
                    worked = True
                    self._warm_action(USUAL, {})
                    link.send(protocol.READY)
                elif kind == protocol.TASK:
                    worked = True
                    self._run(link, payload)
                elif kind == protocol.SESSION:
                    worked = True
                    self._hold_session(link, payload)
        except ConnectionError:
            return worked
        except OSError as error:
            if worked:
                _report(link, error)
            return worked

    def _greet(self, link: Link, payload: bytes) -> None:
        version = len(protocol.MAGIC)
        settings = version + 1 + protocol.NONCE_BYTES
        if payload[version] == protocol.VERSION:
            vars(self._setting).update(marshal.loads(payload[settings:]))
            if not self._greeted:
                self._greeted = True
                self._show_hardware()
        nonce = payload[version + 1 : settings]
        link.send(protocol.HELLO, protocol.MAGIC + bytes([protocol.VERSION]) + nonce)

    def set_stage(self) -> tuple[View, Init]:
        if self._stage is None:
            view = View(*self._place)
            self._stage = view, Init(view.root)
        return self._stage

    def _show_hardware(self) -> None:
        (view, init), setting = self.set_stage(), self._setting
        init.await_start()
        if setting.cgroup:
            hardware.show_cgroup(view, setting.cgroup)
        else:
            hardware.show_on_gvisor(view, init.pid, setting.memory_mb, setting.cpus)

    def _furnished_view(self) -> View:
        view, _ = self.set_stage()
        if not self._furnished:
            if self._turns:
                view.clear()
            view.furnish(self._setting.memory_mb, self._setting.disk_mb)
            if cgroup := self._setting.cgroup:  # Linux does not hold root to RLIMIT_NPROC.
                with open(f"{cgroup}/pids.max", "wb") as file:
                    file.write(b"%d" % self._setting.max_processes)
            self._furnished = True
        return view

    def _waiting_action(self, account: Account) -> Action:
        if self._action and self._action.account != account:
            self._dismiss()
        if self._action is None:
            view, init = self._furnished_view(), self.set_stage()[1]
            self._action = Action(init, view, self._setting, account, again=self._turns > 0)
        return self._action

    def _warm_action(self, account: Account, env: Environment) -> Action:
        if self._python_waits and not self._waiting_action(account).warm_up(env):
            # This image's Python ignores the hook, so it is started only with its script.
            self._python_waits = False
            self._dismiss()
        return self._waiting_action(account)

    def _dismiss(self) -> None:
        if self._action:
            self._action.dismiss()
        self._action = None

    def _run(self, link: Link, task: bytes) -> None:
        kind, args, env, outputs, max_output, max_file_bytes, user, cwd = marshal.loads(task)
        view, init = self._furnished_view(), self.set_stage()[1]
        as_user = AsActionUser(view, user, cwd)
        as_user.claim_work()
        if kind == "python":
            action = self._warm_action(as_user.account, env)
        else:
            action = self._waiting_action(as_user.account)
        self._action, self._furnished = None, False
        self._turns += 1
        if kind in INTERPRETERS and not action.has(INTERPRETERS[kind]):
            raise lacking(kind)
        try:
            spooled, port = _load(link, view, kind, as_user)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise Refusal("the script, stdin and files do not fit; raise disk_mb") from None
            raise
        proxy_listener = ProxyListener(link, view, *action.listen(port)) if port else None
        link.send(protocol.READY)
        if link.receive()[0] != protocol.START:
            raise OSError("the host did not start the action")

        action.start(kind, args, env, cwd, spooled)
        code = Relay(link, init, action, proxy_listener, max_output).until_exit()
        link.send(protocol.EXIT, bytes([code, memory_kills(self._setting.cgroup) > 0]))
        # All in a folder of its own is the action's, even what it left unreadable.
        inside = InView(view) if as_user.private else as_user
        files.collect(link, inside, cwd, outputs, max_file_bytes)
        link.send(protocol.DONE)
        action.close()

    def _hold_session(self, link: Link, payload: bytes) -> None:
        if self._turns:
            raise OSError("a session needs a sandbox that has run nothing")
        view, init = self._furnished_view(), self.set_stage()[1]
        self._dismiss()
        for_init, for_agent, settings = marshal.loads(payload)
        control = init.hand_over(for_init)
        loader.load(for_agent)["serve"](link, control, view, self._setting, settings)  # type: ignore


def lacking(kind: str) -> Refusal:
    missing = INTERPRETERS[kind].decode()
    return Refusal(f"the image has no {missing}; run a command, or use an image with it")


def memory_kills(cgroup: str | None) -> int:
    if not cgroup:
        return 0
    with open(f"{cgroup}/memory.events", "rb") as events:
        return sum(int(line.split()[1]) for line in events if line.startswith(b"oom_kill "))


def _load(link: Link, view: View, kind: str, as_user: AsActionUser) -> tuple[bool, bytes]:
    """Stores the inputs. Returns whether there is standard input, and the proxy's port if any."""
    fd, spooled, port = -1, False, b""
    while True:
        frame, payload = link.receive()
        if frame == protocol.DATA:
            protocol.write_all(fd, payload)
            continue
        if fd >= 0:
            os.close(fd)
        if frame == protocol.LOADED:
            return spooled, port
        if frame == protocol.LISTEN:
            fd, port = -1, payload
        elif payload.startswith(b"/run/"):
            path = view.root + payload.decode()
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        elif payload == protocol.SCRIPT:
            fd = os.open(view.root + SCRIPT_PATHS[kind], os.O_WRONLY | os.O_CREAT, 0o644)
        elif payload == protocol.STDIN:
            fd, spooled = os.open(view.spool, os.O_WRONLY | os.O_CREAT, 0o444), True
        elif payload.endswith(b"/"):
            fd = -1
            files.unpack_input(link, as_user, payload)
        else:
            with as_user:
                fd = files.create_input(".", payload)


def _report(link: Link, error: OSError) -> None:
    """Says what went wrong, then listens on, as the host may be in the middle of sending."""
    why = error.strerror or str(error)
    kind = protocol.REFUSED if isinstance(error, Refusal) else protocol.FAULT
    try:
        link.send(kind, why.encode(errors="replace"))
        while True:
            link.receive()
    except OSError:
        return
