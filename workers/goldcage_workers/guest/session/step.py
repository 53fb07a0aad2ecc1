"""A session's steps, which take turns. Whatever starts during one is that one's."""

import os

from .. import protocol
from ..action import SCRIPT_PATHS, Action
from ..protocol import STEPS, Refusal
from ..streams import Streams
from ..view import SCRIPTS, SPOOL
from .in_session import InSession
from .init_link import Role
from .session_init import BEGIN, SWEEP

_SCRIPT_PATHS = SCRIPT_PATHS | {"python": f"{SCRIPTS}/script.py"}


class InTurn(InSession):
    """What steps and cells have in common."""

    def _stop(self) -> None:
        self._stopped = True
        self._init.ask(SWEEP)

    def _end(self) -> bytes:
        if self._stopped:
            self._init.ask(SWEEP)
        # Its other processes might leave no room for the next step.
        if self._tell_deaths() & protocol.KILLED_FOR_MEMORY:
            self._init.ask(SWEEP)
        self._finish_streams()
        return self._report()


class Step(InTurn):
    """A step that is a process of its own."""

    def _load(self) -> bytes:
        self._script = _SCRIPT_PATHS.get(self._task.kind, "")
        self._load_inputs(self._script, SPOOL)
        self._env = self._environment(saves=True)
        self._action = self._waiting_process()
        self._session.check_interpreter(self._action, self._task.kind)
        return b""

    def _waiting_process(self) -> Action:
        session = self._session
        if spare := session.spare:
            self._init.ask(BEGIN, STEPS)
            if spare.account == self._as_user.account and spare.is_waiting():
                return spare
            spare.dismiss()  # It is another user's, or a step has killed it.
            session.spare = None
        session.spare = self._fork()
        self._init.ask(BEGIN, STEPS)
        return session.spare

    def _fork(self) -> Action:
        return self._session.fork(Action, Role(self._init, STEPS), self._as_user.account)

    def _start(self) -> Streams:
        task, action, self._session.spare = self._task, self._action, None
        action.start(task.kind, task.args, self._env, task.cwd, self._spool, self._script)
        os.close(action.stdin)
        return Streams(self._exchange, action.stdout, action.stderr, task.max_output)

    def _clear_up(self) -> None:
        super()._clear_up()
        self._action.hang_up()
        # Forking is a third of such a step's cost, and the next is likely to be of its kind.
        try:
            self._session.spare = self._fork()
        except Refusal:
            return
