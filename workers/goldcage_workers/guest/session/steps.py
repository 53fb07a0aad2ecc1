"""The agent's loop in a session: takes steps and calls, one at a time, until the host leaves."""

import _socket
import marshal
import os

from .. import files, linux, loader, protocol
from ..accounts import Account
from ..action import INTERPRETERS, SCRIPT_PATHS, Action, Environment, Setting
from ..agent import lacking, memory_kills
from ..as_action_user import AsActionUser
from ..protocol import Link, Refusal
from ..view import SCRIPTS, View
from .background import Background, Role, SessionInit
from .interpreter import Interpreter, InterpreterAction, RunningCell
from .running import Running, heed_memory_signals
from .session_init import BEGIN, INTERPRETER, QUIET, STEP, SWEEP
from .transfers import Transfers, Withdrawn

_CELL_PATH = f"{SCRIPTS}/.cell"
_SCRIPT_PATH = f"{SCRIPTS}/script.py"
_FIXED_AT_START = (b"PYTHONHASHSEED", b"PYTHONOPTIMIZE")
_SCRIPTS_MB = 64

Settings = tuple[Environment, bytes, bytes, int, dict[str, bytes], bytes]
"""The session's variables, user and cwd; the proxy's port; files for /run; `notebook`'s source."""


def serve(
    link: Link, control: _socket.socket, view: View, setting: Setting, settings: Settings
) -> None:
    extra, user, cwd, port, for_run, notebook = settings
    owner = AsActionUser(view, user, cwd)
    owner.claim_work()
    # Not on the disk, so that a step can still be run to clear a full one.
    flags = linux.NO_SUID | linux.NO_DEV
    linux.mount("steps", view.root + SCRIPTS, "tmpfs", flags, f"mode=755,size={_SCRIPTS_MB << 20}")
    for path, content in {**for_run, SCRIPT_PATHS["python"]: notebook}.items():
        os.makedirs(os.path.dirname(view.root + path), exist_ok=True)
        with open(view.root + path, "wb") as file:
            file.write(content)
    if cgroup := setting.cgroup:
        # A step that takes too much memory should not take the background processes with it.
        with open(f"{cgroup}/memory.oom.group", "wb") as file:
            file.write(b"0")
    heed_memory_signals(control)
    background = Background(link, SessionInit(control), view, port)
    session = _Session(background, view, setting, extra, owner)
    link.send(protocol.READY)
    session.serve()


class _Session:
    """Runs a session's steps, and holds its interpreter and its spare process."""

    def __init__(
        self,
        background: Background,
        view: View,
        setting: Setting,
        extra: Environment,
        owner: AsActionUser,
    ) -> None:
        self._background = background
        self._link, self._session_init = background.link, background.session_init
        self._view = view
        self._setting, self._extra = setting, extra
        self._owner = owner
        """The session's own user and working directory, which are its interpreter's."""
        self._transfers = Transfers(background, view)
        self._interpreter: Interpreter | None = None
        self._loss_untold = False
        self._found: set[str] = set()
        """The kinds of script whose interpreter the image is known to have."""
        self._spare: Action | None = None

    def serve(self) -> None:
        while True:
            kind, payload = self._background.receive()
            try:
                if kind == protocol.TASK:
                    self._step(payload)
                elif kind == protocol.CALL:
                    self._transfers.call(*marshal.loads(payload))
                elif kind == protocol.LAYERS:
                    self._call_layers(*marshal.loads(payload))
                elif kind == protocol.QUIET:
                    self._link.send(protocol.QUIET, bytes([self._session_init.ask(QUIET)]))
                elif kind == protocol.STOP:  # It crossed the step's EXIT.
                    self._session_init.ask(SWEEP)
            except Refusal as refusal:
                self._link.send(protocol.REFUSED, str(refusal).encode(errors="replace"))
            except Withdrawn:
                pass

    def _call_layers(self, code: list[loader.Module], verb: str) -> None:
        if code:  # It comes with a build's first call.
            made = loader.load(code)["Layers"]
            self._layers = made(self._link, self._background.receive, self._view)  # type: ignore[operator]
        self._layers.call(verb)

    def _step(self, task: bytes) -> None:
        kind, args, env, outputs, cap, max_file_bytes, user, cwd = marshal.loads(task)
        as_user = AsActionUser(self._view, user, cwd)
        # The variables are the session's user's, so another's Python is a plain script.
        cell = kind == "python" and as_user.account.ids[:2] == self._owner.account.ids[:2]
        kills = memory_kills(self._setting.cgroup)
        try:
            if cell:
                moved = cwd if cwd != self._owner.cwd else None
                order = marshal.dumps((args, env, moved), protocol.MARSHAL_VERSION)
                spooled = self._transfers.load(as_user, _CELL_PATH, order)
                self._check_cell(env)
                code, variables = self._run_cell(self._view.spool if spooled else None, cap)
            else:
                code, variables = self._run_process(kind, args, env, as_user, cap), protocol.KEPT
        finally:
            self._transfers.drop_spool()
        killed = memory_kills(self._setting.cgroup) > kills
        self._link.send(protocol.EXIT, bytes([code, killed, variables]))
        files.collect(self._link, as_user, cwd, outputs, max_file_bytes)
        self._link.send(protocol.DONE)
        if not cell:
            # Forking is a third of such a step's cost, and the next is likely to be of its kind.
            try:
                self._spare = self._fork(Action, STEP, as_user.account)
            except Refusal:
                return

    def _run_process(
        self, kind: str, args: list[bytes], env: Environment, as_user: AsActionUser, cap: int
    ) -> int:
        script = _SCRIPT_PATH if kind == "python" else SCRIPT_PATHS["shell"]
        spooled = self._transfers.load(as_user, script)
        action = self._waiting_process(as_user.account)
        if kind in INTERPRETERS.keys() - self._found:
            if not action.has(INTERPRETERS[kind]):
                raise lacking(kind)
            self._found.add(kind)
        self._await_start()
        self._spare = None
        action.start(kind, args, self._extra | env, as_user.cwd, spooled, script)
        pipes = [action.stdin, action.stdout, action.stderr]
        code = Running(self._background, pipes, cap).until_exit()
        action.hang_up()
        return code

    def _waiting_process(self, account: Account) -> Action:
        if self._spare:
            self._session_init.ask(BEGIN + STEP)
            if self._spare.account == account and self._spare.is_waiting():
                return self._spare
            self._spare.dismiss()  # It is another user's, or a step has killed it.
            self._spare = None
        self._spare = self._fork(Action, STEP, account)
        self._session_init.ask(BEGIN + STEP)
        return self._spare

    def _check_cell(self, env: Environment) -> None:
        for name in _FIXED_AT_START:
            if env.get(name) not in (None, (self._setting.env | self._extra).get(name)):
                raise Refusal(
                    f"a session's one Python reads {name.decode()} only as it starts; "
                    "put it in the session's env"
                )

    def _run_cell(self, spool: str | None, cap: int) -> tuple[int, int]:
        if self._interpreter and not self._interpreter.is_alive():
            self._interpreter.close()
            self._interpreter, self._loss_untold = None, True
        interpreter = self._interpreter = self._interpreter or self._start_interpreter()
        self._session_init.ask(BEGIN + INTERPRETER)
        self._await_start()
        code = RunningCell(self._background, interpreter, spool, cap).until_exit()
        lost_earlier, self._loss_untold = self._loss_untold, False
        if interpreter.exit_code is None:
            return code, protocol.LOST_EARLIER if lost_earlier else protocol.KEPT
        interpreter.close()
        self._interpreter = None
        return code, protocol.LOST_NOW

    def _start_interpreter(self) -> Interpreter:
        action = self._fork(InterpreterAction, INTERPRETER, self._owner.account)
        if not action.has(INTERPRETERS["python"]):
            action.dismiss()
            raise lacking("python")
        action.start("python", [], self._extra, self._owner.cwd)
        interpreter = Interpreter(self._background, action)
        self._background.discard(action.stdout)
        self._background.discard(action.stderr)
        alive = interpreter.is_alive(starting=True)
        action.hang_up()
        if not alive:
            interpreter.close()
            raise Refusal(f"python3 exited with code {interpreter.exit_code} as it started")
        return interpreter

    def _fork(self, made: type[Action], role: bytes, account: Account) -> Action:
        init = Role(self._session_init, role)
        try:
            return made(init, self._view, self._setting, account)  # type: ignore[arg-type]
        except OSError as error:
            raise Refusal(str(error)) from None

    def _await_start(self) -> None:
        self._link.send(protocol.READY)
        if self._background.receive()[0] != protocol.START:
            raise Withdrawn
