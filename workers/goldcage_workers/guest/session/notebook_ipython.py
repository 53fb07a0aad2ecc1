"""IPython's own shell, changed only where a step's contract differs from a terminal's."""

# IPython is the image's, of whatever release, and is only partly typed.
# mypy: allow-untyped-calls, disable-error-code="arg-type, attr-defined, override"

from __future__ import annotations

import ast
import inspect
import os
import subprocess
import sys
import warnings
from contextlib import nullcontext, suppress
from importlib.util import decode_source, find_spec

from IPython.core.compilerop import CachingCompiler
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.process import system
from traitlets.config import Config

from . import notebook_errors as errors
from .notebook_displays import Formatter, Publisher, ValueHook
from .notebook_imports import forget_listings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, ModuleType
    from typing import Any, Protocol

    from .notebook_imports import ImportHooks
    from .notebook_loop import Loop
    from .notebook_outputs import Outputs

    class Cells(Protocol):
        """What the shell uses of `notebook_cells`, which starts it."""

        main: ModuleType
        count: int
        interrupted: bool
        outputs: Outputs
        hooks: ImportHooks
        loop: Loop | None

        def event_loop(self) -> Loop: ...


_INLINE = "module://matplotlib_inline.backend_inline"
_PAGERS = ("PAGER", "GIT_PAGER")
_MAY_AWAIT = (ast.Await, ast.AsyncFor, ast.AsyncWith, ast.comprehension)


class _Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"<cell {number}>"


class Shell(InteractiveShell):
    """Runs cells for `Cells`, whose outputs and event loop it uses."""

    cells: Cells

    @classmethod
    def start(cls, cells: Cells) -> Shell:
        if InteractiveShell.initialized():
            raise RuntimeError("a cell has started a shell of its own")
        cls.cells = cells
        config = Config()
        config.HistoryManager.hist_file = ":memory:"  # With a file it would keep a thread.
        config.InteractiveShell.colors = "nocolor"
        names = vars(cells.main)
        earlier = dict(names)
        try:
            shell: Shell = cls.instance(
                config=config,
                user_module=cells.main,
                compiler_class=_Compiler,
                displayhook_class=ValueHook,
                display_pub_class=Publisher,
            )
        finally:
            # IPython's `exit` takes no code, and its `open` refuses the standard streams.
            for name in "exit", "quit", "open":
                names.pop(name, None)
            names.update(earlier)
        for name in "exit", "quit":
            shell.builtin_trap.auto_builtins.pop(name, None)
        cleanups = shell.input_transformers_cleanup
        cleanups[:] = map(_only_where_needed, cleanups)
        shell.set_hook("show_in_pager", _print_page)
        cells.hooks.after("matplotlib", _draw_inline)
        return shell

    def run_source(self, source: bytes) -> BaseException | None:
        """Gives what the cell raised, which has been shown."""
        try:
            text = decode_source(source)
        except ValueError:
            text = ""
            compile(source, f"<cell {self.cells.count}>", "exec")  # It raises, and says where.
        self.execution_count = self.cells.count
        try:
            result = self.run_cell(text, store_history=True)
        finally:
            self._end_script_thread()
        raised: BaseException | None = result.error_before_exec
        return result.error_in_exec if raised is None else raised

    def recall(self, value: object) -> None:
        """Makes the value of a cell from before its start `_`."""
        self.displayhook.update_user_ns(value)

    def should_run_async(self, *args: Any, **named: Any) -> bool:
        """Only `%autoawait trio` and its like are left to IPython's runners."""
        return str(self.loop_runner) != "asyncio" and super().should_run_async(*args, **named)

    async def run_ast_nodes(
        self, nodes: list[Any], name: str, interactivity: str = "last_expr", **named: Any
    ) -> Any:
        """Divides a cell that awaits as `Cells` does."""
        run = super().run_ast_nodes
        if not self.autoawait or str(self.loop_runner) != "asyncio" or not _awaits(nodes):
            return await run(nodes, name, interactivity, **named)
        loop = self.cells.event_loop()
        loop.cell_awaits = True
        parts = [(nodes, interactivity)]
        if isinstance(nodes[-1], ast.Expr) and _awaits(nodes[:-1]) != _awaits(nodes[-1:]):
            before = "all" if interactivity == "all" else "none"
            parts = [(nodes[:-1], before), (nodes[-1:], interactivity)]
        for part, shown in parts:
            running = run(part, name, shown, **named)
            if loop.run(running) if _awaits(part) else await running:
                return True
        return False

    async def run_code(self, code: Any, result: Any = None, *, async_: bool = False) -> bool:
        """IPython's own would undo a cell's `sys.excepthook`, and warn of `sys.exit`."""
        try:
            running = eval(code, self.user_global_ns, self.user_ns)
            if async_:
                await running
        except BaseException as error:
            if self.cells.loop and self.cells.loop.unwinding:
                return True  # The interrupt is shown, and not the cancellation that serves it.
            if result is not None:
                result.error_in_exec = error
            if isinstance(error, self.custom_exceptions):
                self.CustomTB(*sys.exc_info())
            else:
                self.showtraceback()
            return True
        return False

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> None:
        try:
            error = self._get_exc_info(exc_tuple)[1]  # This keeps it for `%tb`.
        except ValueError:
            errors.say("No traceback available to show.")
            return
        if isinstance(error, UsageError):
            self.show_usage_error(error)
        elif not isinstance(error, SystemExit):
            errors.show(error)

    def showsyntaxerror(self, *_: Any, **__: Any) -> None:
        self.showtraceback()

    def system(self, cmd: str) -> None:
        """Runs a `!` line on a terminal as Jupyter does, or without where there is none."""
        if cmd.rstrip().endswith("&"):
            raise OSError("a `!` line cannot run in the background; use `subprocess.Popen`")
        cmd = self.var_expand(cmd, depth=1)
        added = {name: "cat" for name in _PAGERS if name not in os.environ}
        os.environ.update(added)
        try:
            code = system(cmd) if _has_terminals() else subprocess.call(cmd, shell=True)
        finally:
            for name in added:
                os.environ.pop(name, None)
        self.user_ns["_exit_code"] = code
        self._heed_an_interrupt()
        forget_listings(imports=True)  # It may have been `%pip`.
        if code and getattr(self, "system_raise_on_error", False):
            raise subprocess.CalledProcessError(code, cmd)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = super().getoutput(cmd, split, depth + 1)
        self._heed_an_interrupt()
        return output

    def run_line_magic(self, magic_name: str, line: str, _stack_depth: int = 1) -> Any:
        value = super().run_line_magic(magic_name, line, _stack_depth + 1)
        self._heed_an_interrupt()
        return value

    def _heed_an_interrupt(self) -> None:
        """IPython catches one in a command or in `%run`, and the cell would go on."""
        if self.cells.interrupted:
            raise KeyboardInterrupt

    def _end_script_thread(self) -> None:
        """`%%bash` leaves a thread, with which the sandbox would never be paused."""
        scripts = self.magics_manager.registry.get("ScriptMagics")
        loop = getattr(scripts, "event_loop", None)
        if loop and all(each.returncode is not None for each in scripts.bg_processes):
            scripts.event_loop = None
            if finalizer := getattr(scripts, "_event_loop_finalizer", None):
                finalizer()
            else:
                loop.call_soon_threadsafe(loop.stop)

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def init_virtualenv(self) -> None:
        """The interpreter has chosen its packages already."""

    def enable_gui(self, gui: str | None = None) -> None:
        if gui not in (None, "inline"):
            raise UsageError(f"a sandbox has no screen for {gui}; use `%matplotlib inline`")

    def ask_exit(self) -> None:
        raise SystemExit

    def _tee(self, channel: str) -> Any:
        """IPython would keep all that is ever printed in memory."""
        return nullcontext()

    def _format_exception_for_storage(self, exception: BaseException, *_: Any) -> dict[str, Any]:
        """IPython's own takes a tenth of a second over a traceback that nobody sees."""
        name, message, traceback = errors.describe(exception)
        return {"ename": name, "evalue": message, "traceback": traceback.splitlines()}


def _only_where_needed(clean_up: Any) -> Any:
    """IPython tidies pasted prompts and blank lines, even in a string or a cell magic's body."""

    def transform(lines: list[str]) -> Any:
        cleaned = lines if lines and lines[0].startswith("%%") else clean_up(lines)
        return lines if cleaned != lines and _compiled("".join(lines)) else cleaned

    return transform


def _awaits(nodes: list[Any]) -> bool:
    tree = ast.Module(nodes, [])
    if not any(isinstance(each, _MAY_AWAIT) for each in ast.walk(tree)):
        return False
    code = _compiled(tree)
    return bool(code and code.co_flags & inspect.CO_COROUTINE)


def _compiled(source: str | ast.Module) -> CodeType | None:
    """Gives None if it is not Python. It leaves any warning to the compiling that counts."""
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        code: CodeType = compile(source, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        return code
    return None


def _has_terminals() -> bool:
    with suppress(OSError):
        for fd in os.openpty():
            os.close(fd)
        return True
    return False


def _print_page(_shell: Shell, data: Any, **_: object) -> None:
    print(data["text/plain"] if isinstance(data, dict) else data)


def _draw_inline(matplotlib: Any) -> None:
    """Jupyter sets MPLBACKEND instead, which breaks programs that have no IPython."""
    if not os.environ.get("MPLBACKEND") and find_spec("matplotlib_inline"):
        matplotlib.rcParams["backend"] = _INLINE
