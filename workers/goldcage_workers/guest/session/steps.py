"""The agent's loop in a session: takes steps and calls, one at a time, until the host leaves."""

import _socket
import marshal
import os

from .. import linux, protocol
from ..action import INTERPRETERS, SCRIPT_PATHS, Action, Environment
from ..agent import Refusal, lacking, memory_kills
from ..protocol import Link
from ..view import SCRIPTS, View
from .background import Background, Role, SessionInit
from .interpreter import Interpreter, InterpreterAction, RunningCell
from .running import Running
from .session_init import BEGIN, INTERPRETER, QUIET, STEP, SWEEP
from .transfers import Transfers, Withdrawn

_CELL_PATH = f"{SCRIPTS}/.cell"
_FIXED_AT_START = (b"PYTHONHASHSEED", b"PYTHONOPTIMIZE")
_SCRIPTS_MB = 64

Settings = tuple[Environment, int, dict[str, bytes], bytes]
"""The session's variables, the proxy's port, files for /run, and the source of `notebook`."""


def serve(
    link: Link,
    control: _socket.socket,
    view: View,
    env: Environment,
    cgroup: str | None,
    resumable: bool,
    settings: Settings,
) -> None:
    extra, port, files, notebook = settings
    # Not on the disk, so that a step can still be run to clear a full one.
    flags = linux.NO_SUID | linux.NO_DEV
    linux.mount("steps", view.root + SCRIPTS, "tmpfs", flags, f"mode=755,size={_SCRIPTS_MB << 20}")
    for path, content in {**files, SCRIPT_PATHS["python"]: notebook}.items():
        os.makedirs(os.path.dirname(view.root + path), exist_ok=True)
        with open(view.root + path, "wb") as file:
            file.write(content)
    if cgroup:
        # A step that takes too much memory should not take the background processes with it.
        with open(f"{cgroup}/memory.oom.group", "wb") as file:
            file.write(b"0")
    session = _Session(
        Background(link, SessionInit(control), port), view, env, extra, cgroup, resumable
    )
    link.send(protocol.READY)
    session.serve()


class _Session:
    """Runs a session's steps, and holds its interpreter and its spare process."""

    def __init__(
        self,
        background: Background,
        view: View,
        env: Environment,
        extra: Environment,
        cgroup: str | None,
        resumable: bool,
    ) -> None:
        self._background = background
        self._link, self._session_init = background.link, background.session_init
        self._view = view
        self._env, self._extra = env, extra
        self._cgroup = cgroup
        self._resumable = resumable
        self._transfers = Transfers(background, view)
        self._interpreter: Interpreter | None = None
        self._loss_untold = self._has_shell = False
        self._spare: Action | None = None

    def serve(self) -> None:
        while True:
            kind, payload = self._background.receive()
            try:
                if kind == protocol.TASK:
                    self._step(payload)
                elif kind == protocol.CALL:
                    self._transfers.call(*marshal.loads(payload))
                elif kind == protocol.QUIET:
                    self._link.send(protocol.QUIET, bytes([self._session_init.ask(QUIET)]))
                elif kind == protocol.STOP:  # It crossed the step's EXIT.
                    self._session_init.ask(SWEEP)
            except Refusal as refusal:
                self._link.send(protocol.REFUSED, str(refusal).encode(errors="replace"))
            except Withdrawn:
                pass

    def _step(self, task: bytes) -> None:
        kind, args, env, outputs, cap, max_file_bytes = marshal.loads(task)
        kills = memory_kills(self._cgroup)
        try:
            if kind == "python":
                order = marshal.dumps((args, env), protocol.MARSHAL_VERSION)
                spool = self._transfers.load(_CELL_PATH, order)
                self._check_cell(env)
                code, variables = self._run_cell(spool, cap)
            else:
                spool = self._transfers.load(SCRIPT_PATHS["shell"])
                code, variables = self._run_process(kind, args, env, spool, cap), protocol.KEPT
        finally:
            self._transfers.drop_spool()
        self._link.send(protocol.EXIT, bytes([code, memory_kills(self._cgroup) > kills, variables]))
        self._transfers.collect(outputs, max_file_bytes)
        self._link.send(protocol.DONE)
        if kind != "python":
            # Forking is a third of such a step's cost, and the next is likely to be of its kind.
            try:
                self._spare = self._fork(Action, STEP)
            except Refusal:
                return

    def _run_process(
        self, kind: str, args: list[bytes], env: Environment, spool: str | None, cap: int
    ) -> int:
        action = self._waiting_process()
        if kind == "shell" and not self._has_shell:
            if not action.has(INTERPRETERS[kind]):
                raise lacking(kind)
            self._has_shell = True
        self._await_start()
        self._spare = None
        action.start(kind, args, self._extra | env)
        pipes = [action.stdin, action.stdout, action.stderr]
        code = Running(self._background, pipes, spool, cap).until_exit()
        action.hang_up()
        return code

    def _waiting_process(self) -> Action:
        if self._spare:
            self._session_init.ask(BEGIN + STEP)
            if self._spare.is_waiting():
                return self._spare
            self._spare.dismiss()  # A step has killed it.
            self._spare = None
        self._spare = self._fork(Action, STEP)
        self._session_init.ask(BEGIN + STEP)
        return self._spare

    def _check_cell(self, env: Environment) -> None:
        for name in _FIXED_AT_START:
            if env.get(name) not in (None, (self._env | self._extra).get(name)):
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
        action = self._fork(InterpreterAction, INTERPRETER)
        if not action.has(INTERPRETERS["python"]):
            action.dismiss()
            raise lacking("python")
        action.start("python", [], self._extra)
        interpreter = Interpreter(self._background, action)
        self._background.discard(action.stdout)
        self._background.discard(action.stderr)
        alive = interpreter.is_alive(starting=True)
        action.hang_up()
        if not alive:
            interpreter.close()
            raise Refusal(f"python3 exited with code {interpreter.exit_code} as it started")
        return interpreter

    def _fork(self, made: type[Action], role: bytes) -> Action:
        init = Role(self._session_init, role)
        try:
            return made(
                init,  # type: ignore[arg-type]
                self._view,
                self._env,
                self._cgroup,
                resumable=self._resumable,
                again=False,
            )
        except OSError as error:
            raise Refusal(str(error)) from None

    def _await_start(self) -> None:
        self._link.send(protocol.READY)
        if self._background.receive()[0] != protocol.START:
            raise Withdrawn
