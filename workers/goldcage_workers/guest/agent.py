"""Answers the host: greets, takes a task, runs it and reports."""

import errno
import marshal
import os

from . import files, loader, protocol
from .action import INTERPRETERS, SCRIPT_PATHS, Action, Environment
from .init import Init
from .protocol import Link
from .proxy_listener import ProxyListener
from .relay import Relay
from .user import WORK
from .view import View


class Refusal(OSError):
    """Raised when the task cannot run in any sandbox of this shape."""


class Agent:
    """Serves the host's requests inside a sandbox, as root.

    `image` is where the image is mounted, and `scratch` an empty file system.

    `cgroup` is a version 2 cgroup for the action, where the guest's own kernel limits memory.
    With `resumable`, Python actions run in forks of this interpreter, which saves starting
    another. It must be the image's own, held as `orders` describes, and `set_stage` must be
    called before `serve`; that raises `Resume` in each fork.
    """

    def __init__(
        self, image: str, scratch: str, cgroup: str | None = None, resumable: bool = False
    ) -> None:
        self._image = image
        self._scratch = scratch
        self._cgroup = cgroup
        self._resumable = resumable
        self._stage: tuple[View, Init] | None = None
        self._action: Action | None = None
        self._turns = 0
        self._python_waits = True
        self._env: Environment = {}
        self._memory_mb = self._disk_mb = 0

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
                    self._warm_action({})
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
            self._env, self._memory_mb, self._disk_mb = marshal.loads(payload[settings:])
        nonce = payload[version + 1 : settings]
        link.send(protocol.HELLO, protocol.MAGIC + bytes([protocol.VERSION]) + nonce)

    def set_stage(self) -> tuple[View, Init]:
        if self._stage is None:
            view = View(self._image, self._scratch)
            self._stage = view, Init(view.root)
        return self._stage

    def _waiting_action(self) -> Action:
        if self._action is None:
            view, _ = self.set_stage()
            if self._turns:
                view.clear()
            view.furnish(self._memory_mb, self._disk_mb)
            self._action = self._new_action()
        return self._action

    def _warm_action(self, env: Environment) -> Action:
        action = self._waiting_action()
        if self._python_waits and not action.warm_up(env):
            # This image's Python ignores the hook, so it is started only with its script.
            self._python_waits = False
            action.dismiss()
            action = self._action = self._new_action()
        return action

    def _new_action(self) -> Action:
        view, init = self.set_stage()
        again = self._turns > 0
        return Action(init, view, self._env, self._cgroup, resumable=self._resumable, again=again)

    def _run(self, link: Link, task: bytes) -> None:
        kind, args, env, outputs, max_output, max_file_bytes = marshal.loads(task)
        view, init = self.set_stage()
        action = self._warm_action(env) if kind == "python" else self._waiting_action()
        self._action = None
        self._turns += 1
        if kind in INTERPRETERS and not action.has(INTERPRETERS[kind]):
            raise lacking(kind)
        try:
            spool, port = _load(link, view, kind)
        except OSError as error:
            if error.errno == errno.ENOSPC:
                raise Refusal("the script, stdin and files do not fit; raise disk_mb") from None
            raise
        proxy_listener = ProxyListener(link, action.listen(port)) if port else None
        link.send(protocol.READY)
        if link.receive()[0] != protocol.START:
            raise OSError("the host did not start the action")

        action.start(kind, args, env)
        code = Relay(link, init, action, proxy_listener, spool, max_output).until_exit()
        link.send(protocol.EXIT, bytes([code, memory_kills(self._cgroup) > 0]))
        collector = files.Collector(link, view.root + WORK, max_file_bytes)
        collector.collect(*map(os.fsdecode, outputs))
        link.send(protocol.DONE)
        action.close()

    def _hold_session(self, link: Link, payload: bytes) -> None:
        if self._turns:
            raise OSError("a session needs a sandbox that has run nothing")
        view, init = self.set_stage()
        if self._action:
            self._action.dismiss()
        else:
            view.furnish(self._memory_mb, self._disk_mb)
        for_init, for_agent, settings = marshal.loads(payload)
        control = init.hand_over(for_init)
        serve = loader.load(for_agent)["serve"]
        serve(link, control, view, self._env, self._cgroup, self._resumable, settings)  # type: ignore


def lacking(kind: str) -> Refusal:
    missing = INTERPRETERS[kind].decode()
    return Refusal(f"the image has no {missing}; run a command, or use an image with it")


def memory_kills(cgroup: str | None) -> int:
    if not cgroup:
        return 0
    with open(f"{cgroup}/memory.events", "rb") as events:
        return sum(int(line.split()[1]) for line in events if line.startswith(b"oom_kill "))


def _load(link: Link, view: View, kind: str) -> tuple[str | None, bytes]:
    """Stores the inputs. Returns standard input's spool and the proxy's port, if there are any."""
    fd, spool, port = -1, None, b""
    while True:
        frame, payload = link.receive()
        if frame == protocol.DATA:
            protocol.write_all(fd, payload)
            continue
        if fd >= 0:
            os.close(fd)
        if frame == protocol.LOADED:
            return spool, port
        if frame == protocol.LISTEN:
            fd, port = -1, payload
        elif payload.startswith(b"/run/"):
            path = view.root + payload.decode()
            os.makedirs(os.path.dirname(path), exist_ok=True)
            fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        elif payload == protocol.SCRIPT:
            fd = os.open(view.root + SCRIPT_PATHS[kind], os.O_WRONLY | os.O_CREAT, 0o644)
        elif payload == protocol.STDIN:
            spool = view.spool
            fd = os.open(spool, os.O_WRONLY | os.O_CREAT, 0o600)
        else:
            fd = files.create_input(view.root + WORK, payload)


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
