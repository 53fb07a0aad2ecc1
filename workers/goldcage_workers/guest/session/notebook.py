"""Runs a session's Python steps as a notebook runs its cells, one after another in one module.

This is a script for whatever Python 3 an image has (3.8 or later), so it stands alone with its
`notebook_` siblings. It has the action's powers and no more. Standard input is a socket: the agent
sends "?" for a sign of life, or "!" with a cell's three streams, and is answered in the frames of
`protocol`. ">" is as "!", for a cell that runs in a folder of its own. After a restore it sends "="
with a file for `Renewal`, which gets no answer.
An argument says that the last one died as it started, so IPython is left out.
"""

import os
import sys

if __name__ == "__main__":  # The siblings become a package that is on no cell's path.
    __package__ = "goldcage_notebook"
    sys.modules[__package__] = type(sys)(__package__)
    sys.modules[__package__].__path__ = [os.path.join(os.path.dirname(__file__), ".notebook")]

# Imported before the working directory is searched, where a step may put a `token.py`.
_path, sys.path[:] = sys.path[:], [each for each in sys.path if each != os.getcwd()]
import _signal  # type: ignore[import-not-found]  # noqa: E402
import _socket  # noqa: E402
import io  # noqa: E402
import marshal  # noqa: E402
import select  # noqa: E402
from builtins import open  # noqa: E402, UP029  A cell may leave a mock in its place.

from . import notebook_errors as errors  # noqa: E402
from .notebook_cells import Cells  # noqa: E402
from .notebook_copies import Renewal  # noqa: E402
from .notebook_imports import WithoutCwd, before_packages, forget_listings, search_first  # noqa: E402
from .notebook_outputs import Outputs  # noqa: E402

sys.path[:] = _path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

READY, EXIT = 3, 13
INTERRUPT = 63
CELL_PATH = "/run/action/.cell"
_RETRY_MS = 20


class Notebook:
    """Runs each cell that the agent sends, and reports its outputs and exit code."""

    def __init__(self) -> None:
        import fcntl

        # Out of the way of a cell that takes low descriptors for its own.
        self._agent = _socket.socket(fileno=fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, 200))
        self._pid = os.getpid()
        self._running = self._overdue = False
        self._ours = sys.modules["__main__"]
        self._outputs = Outputs()
        self._cells = Cells(self._outputs)
        self._renewal = Renewal(self._cells.hooks)
        if sys.argv[1:]:
            self._cells.blame_ipython()
        else:
            self._cells.start_ipython()
            if os.environ.get("GOLDCAGE_PRELOAD"):
                with WithoutCwd():
                    __import__(f"{__package__}.preload").preload.load()
        sys.path.insert(before_packages(), "")  # It follows `os.chdir`.
        _signal.signal(_signal.SIGINT, self._interrupt)
        _signal.signal(INTERRUPT, self._interrupt)

    def serve(self) -> None:
        poller = select.poll()
        poller.register(self._agent, select.POLLIN)
        while True:
            try:
                if self._cells.loop and not self._overdue:
                    self._cells.loop.serve_until_readable(self._agent.fileno())
                else:
                    poller.poll()
            except BaseException:  # From a task, or a signal handler such as a forgotten alarm's.
                if not poller.poll(_RETRY_MS):  # A cell may have closed the loop's descriptors.
                    continue
            request, rights, _, _ = self._agent.recvmsg(1, 64)
            if not request:
                return
            fds = memoryview(rights[0][2]).cast("i").tolist() if rights else []
            if fds and request == b"=":
                self._renew(fds[0])
            elif fds:
                self._step(fds, moves=request == b">")
            else:
                self._send(READY, b"")

    def _renew(self, fd: int) -> None:
        try:
            self._renewal.apply(fd)
        except Exception:  # A cell has broken what it uses, which must not cost the variables.
            return

    def _step(self, streams: "list[int]", moves: bool) -> None:
        with open(CELL_PATH, "rb") as file:
            args, env, cwd = marshal.load(file)
            source = file.read()
        moved = cwd if moves else None
        _attach(streams)
        sys.argv[1:] = map(os.fsdecode, args)
        hidden = {name: os.environb.get(name) for name in env}
        os.environb.update(env)
        _heed_the_zone(env)
        back = os.open(".", os.O_PATH) if moved else None
        searched = search_first(env.get(b"PYTHONPATH", b""), moved)
        asked = env.get(b"PYTHONDONTWRITEBYTECODE", b"0") not in (b"", b"0")
        sparing = asked and not sys.dont_write_bytecode
        if sparing:
            sys.dont_write_bytecode = True
        forget_listings(imports=b"import" in source)

        self._cells.interrupted = False
        code = self._guarded(lambda: self._run(source, moved))
        if os.getpid() != self._pid:  # The cell forked, and this is the child.
            _flush()
            os._exit(code)
        self._guarded(self._outputs.finish)
        if self._cells.loop:
            self._guarded(self._cells.loop.end_cell)

        for name, value in hidden.items():
            if os.environb.get(name) == env[name]:
                del os.environb[name]
                os.environb.update({} if value is None else {name: value})
        _heed_the_zone(env)
        if searched:
            sys.path[:] = [each for each in sys.path if each not in searched]
        if sparing:
            sys.dont_write_bytecode = False
        if back is not None:
            self._guarded(lambda: os.fchdir(back))
            self._guarded(lambda: os.close(back))
        _flush()
        null = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
        if null > 2:
            os.close(null)
        for kind, payload in self._outputs.frames():
            self._send(kind, payload)
        self._send(EXIT, bytes([code]))

    def _guarded(self, work: "Any") -> int:
        """Returns the code with which a script would have exited.

        `work` may give an exception, which it has shown already, in place of raising it.
        """
        try:
            try:
                self._running = True
                error = work()
            finally:
                self._running = False
        except BaseException as raised:
            self._running, error = False, raised
            if not isinstance(error, SystemExit):
                errors.show(error)
        if error is None:
            return 0
        if not isinstance(error, SystemExit):
            self._outputs.exception = self._outputs.exception or errors.describe(error)
        return errors.exit_code(error)

    def _run(self, source: bytes, moved: "bytes | None") -> "BaseException | None":
        if self._overdue:
            self._overdue = False
            raise KeyboardInterrupt("a task of an earlier cell blocked the event loop")
        if moved:
            os.chdir(moved)
        return self._cells.run(source)

    def _interrupt(self, number: int, _: object) -> None:
        loop = self._cells.loop
        if self._running:
            self._cells.interrupted = True
            raise KeyboardInterrupt
        if loop and loop.between_cells and number == INTERRUPT and self._is_asked():
            self._overdue = True  # A task has kept the cell from starting until its timeout.
            raise KeyboardInterrupt

    def _is_asked(self) -> bool:
        return bool(select.select([self._agent], [], [], 0)[0])

    def _send(self, kind: int, payload: bytes) -> None:
        self._agent.sendall(bytes([kind]) + len(payload).to_bytes(4, "big") + payload)


def _attach(streams: "list[int]") -> None:
    for standard, fd in enumerate(streams):
        os.dup2(fd, standard)
        os.close(fd)
    # A new one, as the last cell may have left input unread in its buffer.
    stdin = open(0, encoding="utf-8", errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
    vars(sys).update(stdin=stdin, __stdin__=stdin)
    for fd, name in (1, "stdout"), (2, "stderr"):
        if _is_closed(getattr(sys, name, None)):
            raw = io.FileIO(fd, "w", closefd=False)
            setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "replace", write_through=True))


def _heed_the_zone(changed: "dict[bytes, bytes]") -> None:
    if b"TZ" in changed:
        __import__("time").tzset()


def _is_closed(stream: object) -> bool:
    try:
        return bool(getattr(stream, "closed", False))
    except ValueError:  # Its buffer was detached.
        return True


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:
            continue


if __name__ == "__main__":
    Notebook().serve()
    os._exit(0)
