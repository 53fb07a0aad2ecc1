"""A command in a session, which shares its sandbox, and whose children may outlive it."""

import os

from .. import files, inputs, protocol
from ..as_action_user import AsActionUser
from ..command import Command, Environment, Task
from ..loop import Exchange
from . import shell
from .session_init import DEATHS
from .state import Session

_LARGEST_PIPE = 1 << 20


class InSession(Command):
    """What steps, cells and processes have in common."""

    def __init__(self, link: Exchange, task: Task, session: Session, as_user: AsActionUser) -> None:
        super().__init__(link, task)
        self._session, self._init, self._as_user = session, session.init, as_user
        self._kills_before = session.setting.memory_kills()
        self._spool = ""
        self._stopped = False

    def patience(self) -> float | None:
        # Init's news of the exit may have come while another command was asking it something.
        return super().patience() if self._exit_code(set()) is None else 0

    def _exit_code(self, ready: set[int]) -> int | None:
        return self._init.exits.get(self.number)

    def _load_inputs(self, script: str, spool: str, preface: bytes = b"") -> None:
        def open_own(name: bytes) -> int:
            if name == protocol.STDIN:
                self._spool = spool
                return self._create_anew(spool)
            fd = self._create_anew(script)
            protocol.write_all(fd, preface)
            return fd

        inputs.load(self._exchange, self._as_user, open_own)

    def _environment(self, *, saves: bool) -> Environment:
        """Gives the variables to add. With `saves`, a shell remembers what the script does."""
        session, task = self._session, self._task
        if not task.shell_name:
            return session.extra | task.env
        state = shell.state_of(session.view, self._as_user, task.shell_name)
        usual = session.setting.env | session.extra
        return session.extra | shell.environment(state, usual, task.env, saves=saves)

    def _create_anew(self, path: str) -> int:
        """A shell in the background may still be reading the last one. No other user may."""
        self._remove(path)
        fd = os.open(self._session.view.root + path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)
        os.fchown(fd, *self._as_user.account.ids[:2])
        return fd

    def _remove(self, path: str) -> None:
        try:
            if path:
                os.unlink(self._session.view.root + path)
        except OSError:  # It is not there, or root has put something else in its place.
            return

    def _tell_deaths(self) -> int:
        if deaths := self._init.ask(DEATHS, self.number):
            self._exchange.send(protocol.DEATHS, bytes([deaths]))
        return deaths

    def _finish_streams(self, most_bytes: int = _LARGEST_PIPE + 1) -> None:
        # A background process may never stop refilling a pipe.
        self._streams.finish(most_bytes)
        for fd in self._streams.outputs:
            if fd in self._streams.open and not self._task.terminal:
                self._session.old_pipes.add(fd)
            else:
                os.close(fd)

    def _report(self, variables: int = protocol.KEPT) -> bytes:
        return bytes([self._session.setting.memory_kills() > self._kills_before, variables])

    def _collect(self) -> None:
        task = self._task
        files.collect(self._exchange, self._as_user, task.cwd, task.outputs, task.max_file_bytes)

    def _abandon(self) -> None:
        self._remove(self._spool)

    def _clear_up(self) -> None:
        self._remove(self._spool)
