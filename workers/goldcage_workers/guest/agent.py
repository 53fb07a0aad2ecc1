"""Answers the host: greets, takes a task, runs it and reports."""

import marshal

from . import hardware, likeness, loader, protocol
from .accounts import USUAL, Account
from .action import Action, Setting
from .command import Environment, Task
from .init import Init
from .loop import Loop, Withdrawn
from .one_shot import OneShot
from .protocol import Link, Refusal
from .view import READ_ONLY, View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


class Agent:
    """Serves the host's requests inside a sandbox, as root.

    `image` is where the image is mounted, `scratch` an empty file system, and `system` one of
    `view`'s words for what becomes of the image.

    `cgroup` is as in `Setting`. `held` is the view and its init, if they were made while this
    interpreter was held as `orders` describes, so that init's forks could run a script.
    """

    def __init__(
        self,
        image: str,
        scratch: str,
        system: str = READ_ONLY,
        cgroup: str | None = None,
        held: tuple[View, Init] | None = None,
    ) -> None:
        self._place = image, scratch, system
        self._setting = Setting(cgroup, resumable=bool(held) and image == "/")
        self._stage = held
        self._action: Action | None = None
        self._turns = 0
        self._python_waits = True
        self._furnished = self._greeted = False

    def serve(
        self, fd: int, out: int | None = None, redial: "Callable[[], object] | None" = None
    ) -> bool:
        """Serves until the host leaves. Returns False if it asked for nothing but greetings."""
        loop, worked = Loop(Link(fd, out)), False
        loop.link.redial = redial
        try:
            while True:
                link, kind, payload = loop.request()
                if kind == protocol.HELLO:
                    self._greet(link, payload)
                elif kind == protocol.PREPARE:
                    worked = True
                    self._warm_action(USUAL, {}).preload()
                    link.send(protocol.READY)
                elif kind == protocol.TASK:
                    worked = True
                    stage = self._furnished_view(), self.set_stage()[1]
                    OneShot(link, Task(payload), stage, self._setting, self._take_action).begin()
                elif kind == protocol.SESSION:
                    worked = True
                    self._hold_session(loop, payload)
        except ConnectionError:
            return worked
        except Withdrawn:
            _linger(loop.link)
            return worked
        except OSError as error:
            if worked:
                report(loop.link, error)
            return worked

    def _greet(self, link: Link, payload: bytes) -> None:
        version = len(protocol.MAGIC)
        settings = version + 1 + protocol.NONCE_BYTES
        if payload[version] == protocol.VERSION:
            vars(self._setting).update(marshal.loads(payload[settings:]))
            if not self._greeted:
                self._greeted = True
                self._show_hardware()
        answer = protocol.MAGIC + bytes([protocol.VERSION]) + payload[version + 1 : settings]
        if self._setting.likeness == likeness.UNKNOWN:
            self._setting.find_likeness(self.set_stage()[0])
            answer += bytes([self._setting.likeness])
        link.send(protocol.HELLO, answer)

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

    def _take_action(self, account: Account, task: Task) -> Action:
        if task.kind == "python":
            action = self._warm_action(account, task.env)
        else:
            action = self._waiting_action(account)
        self._action, self._furnished = None, False
        self._turns += 1
        return action

    def _hold_session(self, loop: Loop, payload: bytes) -> None:
        if self._turns:
            raise OSError("a session needs a sandbox that has run nothing")
        view, init = self._furnished_view(), self.set_stage()[1]
        self._dismiss()
        for_init, for_agent, settings = marshal.loads(payload)
        control = init.hand_over(for_init)
        loader.load(for_agent)["serve"](loop, control, view, self._setting, settings)  # type: ignore


def report(link: Link, error: OSError) -> None:
    """Says what went wrong, then listens on, as the host may be in the middle of sending."""
    why = error.strerror or str(error)
    kind = protocol.REFUSED if isinstance(error, Refusal) else protocol.FAULT
    _linger(link, protocol.frame(kind, why.encode(errors="replace")))


def _linger(link: Link, last_words: bytes = b"") -> None:
    """Does nothing more until the host leaves."""
    try:
        protocol.write_all(link.out, last_words)
        while True:
            link.next_frame()
    except OSError:
        return
