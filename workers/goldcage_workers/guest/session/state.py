"""What a session's commands have in common."""

import os
import select

from ..accounts import Account
from ..action import INTERPRETERS, Action, Setting, lacking
from ..as_action_user import AsActionUser
from ..command import Environment
from ..loop import Loop, Part, read_now
from ..protocol import Refusal
from ..view import View
from .init_link import InitLink, Role

_MAX_OLD_PIPES = 512


class OldPipes(Part):
    """Empties each pipe for as long as a process can write to it, so that none blocks or dies."""

    def __init__(self) -> None:
        self._pipes: list[int] = []

    def add(self, pipe: int) -> None:
        self._pipes.append(pipe)
        if len(self._pipes) > _MAX_OLD_PIPES:
            os.close(self._pipes.pop(0))

    def interest(self) -> dict[int, int]:
        return dict.fromkeys(self._pipes, select.POLLIN)

    def serve(self, ready: set[int]) -> None:
        for fd in ready.intersection(self._pipes):
            if read_now(fd) == b"":
                self._pipes.remove(fd)
                os.close(fd)


class Session:
    """A session's view, settings and init. `own` is its own user and working directory."""

    def __init__(
        self,
        loop: Loop,
        init: InitLink,
        view: View,
        setting: Setting,
        extra: Environment,
        own: tuple[bytes, bytes],
    ) -> None:
        self.loop, self.init, self.view = loop, init, view
        self.setting, self.extra, self._own = setting, extra, own
        self._owner: AsActionUser | None = None
        self.old_pipes = OldPipes()
        self.spare: Action | None = None
        """The process that waits to be the next step."""
        self._found: set[str] = set()
        loop.parts += init, self.old_pipes

    @property
    def owner(self) -> AsActionUser:
        """Its own user and working directory, found when first needed. Raises `Refusal`."""
        self._owner = self._owner or AsActionUser(self.view, *self._own)
        return self._owner

    def fork(self, made: type[Action], role: Role, account: Account) -> Action:
        try:
            return made(role, self.view, self.setting, account)  # type: ignore[arg-type]
        except OSError as error:
            raise Refusal(str(error)) from None

    def check_interpreter(self, action: Action, kind: str) -> None:
        """Raises `Refusal` unless the image has what runs this kind of task."""
        if kind in INTERPRETERS.keys() - self._found:
            if not action.has(INTERPRETERS[kind]):
                raise lacking(kind)
            self._found.add(kind)
