"""A step that runs in one of the session's interpreters, with the variables that are there."""

import _signal  # type: ignore[import-not-found]
import marshal
import os
import time

from .. import protocol
from ..action import pipes
from ..as_action_user import AsActionUser
from ..command import Task
from ..loop import Exchange
from ..protocol import Refusal
from ..streams import FLOOD_INTERVAL, Streams
from ..view import SCRIPTS, SPOOL
from .interpreter import INTERRUPT, Interpreters
from .session_init import BEGIN, SWEEP
from .state import Session
from .step import InTurn

_CELL_PATH = f"{SCRIPTS}/.cell"
_FIXED_AT_START = (b"PYTHONHASHSEED", b"PYTHONOPTIMIZE")
# Seconds after STOP. Some libraries' native code listens only for SIGINT.
_ESCALATION = ((0, INTERRUPT), (1, _signal.SIGINT), (3, _signal.SIGKILL))


class Cell(InTurn):
    """A step in the interpreter. It is interrupted first, so that the variables survive."""

    def __init__(
        self,
        link: Exchange,
        task: Task,
        session: Session,
        as_user: AsActionUser,
        interpreters: Interpreters,
    ) -> None:
        super().__init__(link, task, session, as_user)
        self._interpreters = interpreters
        self._signals: list[tuple[float, int]] = []

    def _load(self) -> bytes:
        task = self._task
        order = marshal.dumps((task.args, task.env, task.cwd), protocol.MARSHAL_VERSION)
        self._load_inputs(_CELL_PATH, SPOOL, order)
        at_start = self._session.setting.env | self._session.extra
        for name in _FIXED_AT_START:
            if task.env.get(name) not in (None, at_start.get(name)):
                raise Refusal(
                    f"a session's Python reads {name.decode()} only as it starts; "
                    "put it in the session's env"
                )
        self._interpreter = self._interpreters.living(task.interpreter_name, task.cwd)
        self._init.ask(BEGIN, self._interpreter.role)
        return b""

    def _start(self) -> Streams:
        ours, theirs = pipes(self._interpreter.account)
        os.close(ours[0])
        if self._spool:
            os.close(theirs[0])
            theirs[0] = os.open(self._session.view.root + self._spool, os.O_RDONLY)
        # A step that gives no cwd comes with the session's.
        stays = self._task.cwd in (self._session.owner.cwd, self._interpreter.cwd)
        self._interpreter.run(theirs, stays=stays)
        for fd in theirs:
            os.close(fd)
        return Streams(self._exchange, ours[1], ours[2], self._task.max_output)

    def interest(self) -> dict[int, int]:
        return super().interest() | self._interpreter.interest()

    def patience(self) -> float | None:
        patience = super().patience()
        return FLOOD_INTERVAL if patience is None and self._signals else patience

    def serve(self, ready: set[int]) -> None:
        self._interpreter.serve(ready, in_a_cell=True)
        if self._interpreter.reported is None:
            self._escalate()
        super().serve(ready)

    def _exit_code(self, ready: set[int]) -> int | None:
        if self._interpreter.exit_code is not None:
            return self._interpreter.exit_code
        # Once it has been sent SIGKILL, the variables are lost whatever it last said.
        return None if self._stopped and not self._signals else self._interpreter.reported

    def _stop(self) -> None:
        if self not in self._loop.parts:
            return super()._stop()
        self._stopped, now = True, time.monotonic()
        self._signals = [(now + delay, signal) for delay, signal in _ESCALATION]
        return self._escalate()

    def _escalate(self) -> None:
        if self._signals and time.monotonic() >= self._signals[0][0]:
            self._interpreter.signal(self._signals.pop(0)[1])
            self._init.ask(SWEEP)

    def _report(self, variables: int = protocol.KEPT) -> bytes:
        return super()._report(self._interpreters.after_a_cell(self._task.interpreter_name))
