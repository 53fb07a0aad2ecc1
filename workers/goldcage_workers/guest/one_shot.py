"""An action that has its sandbox to itself, and leaves no process behind."""

import os
import select

from . import files, inputs, protocol
from .action import INTERPRETERS, SCRIPT_PATHS, Action, Setting, lacking
from .as_action_user import AsActionUser, InView
from .command import Command, Task
from .init import Init
from .loop import Exchange
from .proxy_listener import ProxyListener
from .streams import Streams
from .view import SPOOL, View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .accounts import Account


class Alone(Command):
    """A command whose init says when it and all its descendants are gone."""

    ALONE = True
    _init: Init
    _exited = False

    def interest(self) -> dict[int, int]:
        return super().interest() | {self._init.fileno(): select.POLLIN}

    def _stop(self) -> None:
        if not self._exited:
            self._init.stop()

    def _exit_code(self, ready: set[int]) -> int | None:
        self._exited = self._init.fileno() in ready
        return self._init.exit_code() if self._exited else None


class OneShot(Alone):
    """Runs a task in a furnished view. `take` gives the process that waits for it."""

    def __init__(
        self,
        link: Exchange,
        task: Task,
        stage: tuple[View, Init],
        setting: Setting,
        take: "Callable[[Account, Task], Action]",
    ) -> None:
        super().__init__(link, task)
        (self._view, self._init), self._setting, self._take = stage, setting, take
        self._spool = ""
        self._proxy_listener: ProxyListener | None = None

    def _load(self) -> bytes:
        task = self._task
        self._as_user = AsActionUser(self._view, task.user, task.cwd)
        self._as_user.claim_work()
        self._action = self._take(self._as_user.account, task)
        if task.kind in INTERPRETERS and not self._action.has(INTERPRETERS[task.kind]):
            raise lacking(task.kind)
        inputs.load(self._exchange, self._as_user, self._open_own)
        if task.port:
            listening = self._action.listen(task.port)
            self._proxy_listener = ProxyListener(self._loop, self._view, *listening)
        return b""

    def _open_own(self, name: bytes) -> int:
        if name == protocol.STDIN:
            self._spool = SPOOL
            return os.open(self._view.root + SPOOL, os.O_WRONLY | os.O_CREAT, 0o444)
        if name == protocol.SCRIPT:
            path = self._view.root + SCRIPT_PATHS[self._task.kind]
        else:
            path = self._view.root + name.decode()
            os.makedirs(os.path.dirname(path), exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)

    def _start(self) -> Streams:
        task, action = self._task, self._action
        action.start(task.kind, task.args, task.env, task.cwd, self._spool)
        os.close(action.stdin)
        return Streams(self._exchange, action.stdout, action.stderr, task.max_output)

    def _end(self) -> bytes:
        if self._proxy_listener:
            self._proxy_listener.close()
        self._streams.finish()
        return bytes([self._setting.memory_kills() > 0])

    def _collect(self) -> None:
        task = self._task
        # All in a folder of its own is the action's, even what it left unreadable.
        inside = InView(self._view) if self._as_user.private else self._as_user
        files.collect(self._exchange, inside, task.cwd, task.outputs, task.max_file_bytes)

    def _clear_up(self) -> None:
        self._action.close()
