"""Runs a session's Python steps as a notebook runs its cells, one after another in one module.

This is a script for whatever Python 3 an image has (3.8 or later), so it stands alone. It has
the action's powers and no more. Standard input is a socket: the agent sends "?" for a sign of
life, or "!" with a cell's three streams, and is answered in the frames of `protocol`.
"""

import os
import sys

# Imported before the working directory is searched, where a step may put a `token.py`.
_path, sys.path[:] = sys.path[:], [each for each in sys.path if each != os.getcwd()]
import __future__  # noqa: E402

import _ast  # noqa: E402
import _signal  # type: ignore[import-not-found]  # noqa: E402
import _socket  # noqa: E402
import builtins  # noqa: E402
import io  # noqa: E402
import linecache  # noqa: E402
import marshal  # noqa: E402
import select  # noqa: E402
import traceback  # noqa: E402
from builtins import open  # noqa: E402, UP029  A cell may leave a mock in its place.

sys.path[:] = _path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

READY, DATA, EXIT, VALUE, FIGURE, OMITTED = 3, 7, 13, 25, 26, 31
INTERRUPT = 63
MAX_PAYLOAD = 1 << 16
MAX_FIGURES, MAX_FIGURE_BYTES = 16, 8 << 20
CELL_PATH = "/run/action/.cell"

_CWD = os.getcwd()
_SYSTEM = "/usr/lib/python3."
"""Folders that no installer adds modules to, and that are slow to list again."""
_heeded: "set[tuple[str, float]]" = set()

_AWAITS = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_IS_COROUTINE = 0x80
_ANNOTATIONS = __future__.annotations.compiler_flag


class Figures:
    """Renders matplotlib's open figures, at each `show()` and at the cell's end."""

    def __init__(self) -> None:
        self.rendered: list[bytes] = []
        self.dropped = 0

    def find_spec(self, name: str, *_: object) -> None:
        """Hooks `show()` when pyplot is about to be imported.

        As an import hook it finds nothing.
        """
        if name == "matplotlib.pyplot":
            manager = __import__("matplotlib.backend_bases").backend_bases.FigureManagerBase
            manager.show = lambda shown: self.render([shown.num])

    def render(self, numbers: "list[int] | None" = None) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not hasattr(pyplot, "get_fignums"):
            return
        assert pyplot
        left_out = 0
        for number in numbers or pyplot.get_fignums():
            figure, png = pyplot.figure(number), io.BytesIO()
            pyplot.close(figure)
            if len(self.rendered) < MAX_FIGURES:
                try:
                    figure.savefig(png, format="png", bbox_inches="tight")
                except Exception as error:
                    _say(f"figure {number} could not be drawn: {error!r}")
                    self.dropped += 1
                    continue
            if 0 < png.tell() <= MAX_FIGURE_BYTES - sum(map(len, self.rendered)):
                self.rendered.append(png.getvalue())
            else:
                left_out += 1
        if left_out:
            self.dropped += left_out
            limit = f"{MAX_FIGURES} figures, of {MAX_FIGURE_BYTES >> 20} MiB together"
            _say(f"{left_out} left out: a step returns at most {limit}")


class Notebook:
    """Runs each cell that the agent sends, and reports its value, figures and exit code."""

    def __init__(self) -> None:
        import fcntl

        # Out of the way of a cell that takes low descriptors for its own.
        self._agent = _socket.socket(fileno=fcntl.fcntl(0, fcntl.F_DUPFD_CLOEXEC, 200))
        self._pid = os.getpid()
        self._cells = 0
        self._flags = _AWAITS
        self._running = False
        self._value: str | None = None
        self._last: object = None
        self._loop: Any = None
        self._figures = Figures()
        self._ours = sys.modules["__main__"]
        self._main = sys.modules["__main__"] = type(sys)("__main__")
        vars(self._main)["__builtins__"] = builtins
        sys.meta_path.insert(0, self._figures)
        sys.path.insert(_before_packages(), "")  # It follows `os.chdir`.
        _signal.signal(_signal.SIGINT, self._interrupt)
        _signal.signal(INTERRUPT, self._interrupt)

    def serve(self) -> None:
        poller = select.poll()
        poller.register(self._agent, select.POLLIN)
        while True:
            try:
                poller.poll()
            except Exception:  # From a cell's signal handler, such as a forgotten alarm's.
                continue
            request, rights, _, _ = self._agent.recvmsg(1, 64)
            if not request:
                return
            if rights:
                self._step(memoryview(rights[0][2]).cast("i").tolist())
            else:
                self._send(READY, b"")

    def _step(self, streams: "list[int]") -> None:
        with open(CELL_PATH, "rb") as file:
            args, env, moved = marshal.load(file)
            source = file.read()
        _attach(streams)
        sys.argv[1:] = map(os.fsdecode, args)
        hidden = {name: os.environb.get(name) for name in env}
        os.environb.update(env)
        _heed_the_zone(env)
        back = os.open(".", os.O_PATH) if moved else None
        searched = _search_first(env.get(b"PYTHONPATH", b""), moved)
        asked = env.get(b"PYTHONDONTWRITEBYTECODE", b"0") not in (b"", b"0")
        sparing = asked and not sys.dont_write_bytecode
        if sparing:
            sys.dont_write_bytecode = True
        _forget_listings(imports=b"import" in source)

        self._value = None
        code = self._guarded(lambda: self._run(source, moved))
        if os.getpid() != self._pid:  # The cell forked, and this is the child.
            _flush()
            os._exit(code)
        self._guarded(self._figures.render)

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
        self._report(code)

    def _guarded(self, work: "Any") -> int:
        """Returns the code with which a script would have exited."""
        try:
            try:
                self._running = True
                work()
            finally:
                self._running = False
        except BaseException as error:
            self._running = False
            if not isinstance(error, SystemExit):
                _print_traceback(error)
            elif error.code is None or isinstance(error.code, int):
                return (error.code or 0) & 255
            else:
                _say(error.code)
            return 1
        return 0

    def _run(self, source: bytes, moved: "bytes | None") -> None:
        if moved:
            os.chdir(moved)
        self._cells += 1
        name = f"<cell {self._cells}>"
        lines = io.StringIO(source.decode("utf-8-sig", "replace"), None).readlines()
        linecache.cache[name] = (
            len(source),
            None,
            [line.rstrip("\n") + "\n" for line in lines],
            name,
        )
        tree: Any = compile(source, name, "exec", _ast.PyCF_ONLY_AST | self._flags, True)
        last = None
        if (
            tree.body
            and isinstance(tree.body[-1], _ast.Expr)
            and not source.rstrip().endswith(b";")
        ):
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", _AWAITS, True)
        body = compile(tree, name, "exec", self._flags, True)
        self._flags |= body.co_flags & _ANNOTATIONS
        self._evaluate(body)
        value = last and self._evaluate(last)
        if value is not None:
            if vars(builtins).get("_") is self._last:  # Or it is gettext's.
                self._last = vars(builtins)["_"] = value
            self._value = repr(value)

    def _evaluate(self, code: "Any") -> "Any":
        result = eval(code, vars(self._main))
        if not code.co_flags & _IS_COROUTINE:
            return result
        if self._loop is None or self._loop.is_closed():
            self._loop = __import__("asyncio").new_event_loop()
        task = self._loop.create_task(result)
        try:
            return self._loop.run_until_complete(task)
        finally:
            task.cancel()  # Or an interrupted cell would go on during the next that awaits.

    def _interrupt(self, *_: object) -> None:
        if self._running:
            raise KeyboardInterrupt

    def _report(self, code: int) -> None:
        offset = cut = 0
        if self._value is not None:
            value = self._value.encode(errors="backslashreplace")
            if len(value) > MAX_PAYLOAD:
                half = MAX_PAYLOAD // 2 - 8
                ends = value[:half], value[-half:]
                head, tail = (end.decode(errors="ignore").encode() for end in ends)
                offset, cut = len(head), len(value) - len(head) - len(tail)
                value = head + b" ... " + tail
            self._send(VALUE, value)
        while self._figures.rendered:
            png = self._figures.rendered.pop(0)
            for at in range(0, len(png), MAX_PAYLOAD):
                self._send(DATA if at else FIGURE, png[at : at + MAX_PAYLOAD])
        counts, self._figures.dropped = (offset, cut, self._figures.dropped), 0
        if any(counts):
            self._send(OMITTED, b"".join(count.to_bytes(8, "big") for count in counts))
        self._send(EXIT, bytes([code]))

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


def _search_first(path: bytes, moved: "bytes | None") -> "list[str]":
    """Heeds a cell's PYTHONPATH, as Python would have at its start. Gives the folders it adds."""
    parts = os.fsdecode(path).split(":") if path else []
    start = os.fsdecode(moved) if moved else _CWD
    folders = (os.path.normpath(os.path.join(start, part)) for part in parts)
    added = [folder for folder in folders if folder not in sys.path]
    sys.path[:0] = added
    return added


def _is_closed(stream: object) -> bool:
    try:
        return bool(getattr(stream, "closed", False))
    except ValueError:  # Its buffer was detached.
        return True


def _before_packages() -> int:
    return next((at for at, path in enumerate(sys.path) if "-packages" in str(path)), len(sys.path))


def _forget_listings(imports: bool) -> None:
    """Another step may have written or installed a module since the last import."""
    site = sys.modules.get("site")
    own = site and site.ENABLE_USER_SITE and site.USER_SITE
    if site and own and own not in sys.path and os.path.isdir(own):
        # Where it would be, had `pip install --user` made it before this interpreter started.
        sys.path.insert(_before_packages(), own)
    if site and imports:  # Only then, as looking adds a tenth to a small cell.
        for folder in [each for each in sys.path if str(each).endswith("-packages")]:
            _heed_new_pth_files(site, folder)
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[path]
        elif not path.startswith(_SYSTEM) and hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def _heed_new_pth_files(site: "Any", folder: str) -> None:
    """Python reads these only as it starts, and `pip install -e` works through one."""
    try:
        changed = os.stat(folder).st_mtime
        if (folder, changed) not in _heeded:
            _heeded.add((folder, changed))
            site.addsitedir(folder)
    except Exception:
        return


def _print_traceback(error: BaseException) -> None:
    """Leaves out the frames before the cell's, and ours that raised an interrupt."""
    first = error.__traceback__
    while first and not first.tb_frame.f_code.co_filename.startswith("<cell "):
        first = first.tb_next
    each = first
    while each and each.tb_next:
        if each.tb_next.tb_frame.f_globals is globals():
            each.tb_next = each.tb_next.tb_next
        else:
            each = each.tb_next
    error.__traceback__ = first
    try:
        # The built-in hook cannot show lines that are in no file.
        replaced = sys.excepthook is not sys.__excepthook__
        (sys.excepthook if replaced else traceback.print_exception)(type(error), error, first)
    except BaseException:
        _say(type(error).__name__)


def _say(words: object) -> None:
    try:
        print(words, file=sys.stderr)
    except Exception:
        return


def _flush() -> None:
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except Exception:
            continue


if __name__ == "__main__":
    Notebook().serve()
    os._exit(0)
