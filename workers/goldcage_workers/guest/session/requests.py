"""Sets a session up, and takes the host's requests until it leaves."""

import _socket
import marshal

from .. import linux, loader, protocol
from ..action import Setting
from ..as_action_user import AsActionUser
from ..command import Command, Environment, Task
from ..loop import Exchange, Loop, Withdrawn
from ..protocol import STEPS, Refusal
from ..user import MOST_OPEN_FILES, limit_open_files
from ..view import SCRIPTS, View
from . import shell
from .cell import Cell
from .init_link import InitLink
from .interpreter import Interpreters
from .outside import Outside, place
from .process import Process
from .session_init import QUIET
from .state import Session
from .step import Step
from .transfers import call

_SCRIPTS_MB = 64

Settings = tuple[Environment, bytes, bytes, dict[str, bytes], int, dict[str, bytes], bool]
"""The session's variables, user and cwd; our scripts; the proxy's port and files; and whether a
snapshot's layers are yet to come, which may bring that user."""


def serve(
    loop: Loop, control: _socket.socket, view: View, setting: Setting, settings: Settings
) -> None:
    extra, user, cwd, scripts, port, network_files, awaits_layers = settings
    # Not on the disk, so that a step can still be run to clear a full one.
    flags = linux.NO_SUID | linux.NO_DEV
    linux.mount("steps", view.root + SCRIPTS, "tmpfs", flags, f"mode=755,size={_SCRIPTS_MB << 20}")
    shell.prepare(view)
    place(view, scripts)
    if cgroup := setting.cgroup:
        # A step that takes too much memory should not take the background processes with it.
        with open(f"{cgroup}/memory.oom.group", "wb") as file:
            file.write(b"0")
    limit_open_files(MOST_OPEN_FILES)
    init = InitLink(control)
    init.heed_memory_signals()
    session = Session(loop, init, view, setting, extra, (user, cwd))
    if not awaits_layers:
        session.owner.claim_work()
    outside = Outside(loop, view)
    outside.settle(port, network_files)
    loop.handlers[STEPS, protocol.QUIET] = lambda _: loop.link.send(
        protocol.QUIET, bytes([init.ask(QUIET)])
    )
    loop.link.send(protocol.READY)
    _Requests(session, outside).serve()


class _Requests:
    """Begins each task, and answers each call."""

    def __init__(self, session: Session, outside: Outside) -> None:
        self._session, self._outside = session, outside
        self._interpreters = Interpreters(session)
        self._layers: dict[str, object] = {}
        self._unadopted: list[Command] = []
        """A restored step, if there is one. It is out of the loop until the host can hear it."""
        session.loop.handlers[STEPS, protocol.ADOPT] = self._adopt

    def serve(self) -> None:
        while True:
            link, kind, payload = self._session.loop.request()
            try:
                if kind == protocol.TASK:
                    self._command(link, Task(payload)).begin()
                elif kind == protocol.CALL:
                    self._call(link, payload)
                elif kind == protocol.LAYERS:
                    self._call_layers(link, *marshal.loads(payload))
                elif kind == protocol.FREEZE:
                    self._freeze()
            except Refusal as refusal:
                link.send(protocol.REFUSED, str(refusal).encode(errors="replace"))
            except Withdrawn:
                pass

    def _command(self, link: Exchange, task: Task) -> Command:
        session = self._session
        try:
            as_user = AsActionUser(session.view, task.user, task.cwd)
            # The variables are the session's user's, so another's Python is a plain script.
            own = task.kind == "python" and as_user.account.ids[:2] == session.owner.account.ids[:2]
            if task.interpreter_name and not own:
                raise Refusal("interpreter_name: only the session's user has one; leave user out")
        except Refusal:
            link.skip_input()
            raise
        if link.number != STEPS:
            return Process(link, task, session, as_user)
        if own:
            return Cell(link, task, session, as_user, self._interpreters)
        return Step(link, task, session, as_user)

    def _call(self, link: Exchange, payload: bytes) -> None:
        verb, _, _, others, *_ = request = marshal.loads(payload)
        if verb == "stop_interpreter":
            self._interpreters.stop(others[0])
            link.send(protocol.DONE, b"\0")
        else:
            call(link, self._session.view, *request)

    def _freeze(self) -> None:
        """Does nothing until THAW, which comes from another worker if this is a restored copy."""
        link = self._session.loop.link
        link.send(protocol.FROZEN)
        while True:
            try:
                settings = link.next_frame()[2]
                break
            except OSError:
                if not link.redial:
                    raise
                link.unread.clear()
                link.redial()
        if settings:
            self._restored(*marshal.loads(settings))

    def _restored(
        self, extra: Environment, port: int, network_files: dict[str, bytes], copy: bool
    ) -> None:
        session, loop = self._session, self._session.loop
        running = self._unadopted + [part for part in loop.parts if isinstance(part, Command)]
        loop.link.send(protocol.READY, b"".join(each.number.to_bytes(4, "big") for each in running))
        self._unadopted = [each for each in running if each.number == STEPS]
        loop.parts[:] = [part for part in loop.parts if part not in self._unadopted]
        for part in loop.parts:
            part.restored()
        session.extra = extra
        self._outside.settle(port, network_files)
        self._interpreters.renew(extra, copy)

    def _adopt(self, _: bytes) -> None:
        self._session.loop.parts += self._unadopted
        self._unadopted = []

    def _call_layers(
        self, link: Exchange, code: list[loader.Module], name: str, args: tuple[object, ...]
    ) -> None:
        if name not in self._layers:  # A restored one has it, and what it remembers.
            self._layers[name] = loader.load(code)[name](self._session.view)  # type: ignore
        self._layers[name].call(link, *args)  # type: ignore[attr-defined]
