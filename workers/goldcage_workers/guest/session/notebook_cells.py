"""Runs a cell's source: through IPython where that is installed and works, or else as Python."""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import io
import linecache
import os
import sys

from . import notebook_errors as errors
from .notebook_imports import ImportHooks, WithoutCwd, forget_listings, installs
from .notebook_outputs import Outputs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .notebook_ipython import Shell
    from .notebook_loop import Loop

_AWAITS = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_IS_COROUTINE = 0x80
_ANNOTATIONS = annotations.compiler_flag
_START_SECONDS, _UNASKED_SECONDS = 60, 5
"""How long IPython may take to start, and how long it may hold up a cell that does not need it."""
_MISSING = (
    "magics, `!`, `?` and `display` need IPython; use an image that has it, such as `data`, "
    "or run `pip install ipython` in a shell step"
)


class Cells:
    """Holds the module that cells run in, and what runs them."""

    def __init__(self, outputs: Outputs) -> None:
        self.outputs = outputs
        self.count = 0
        self.interrupted = False
        """Whether the running cell has been told to stop."""
        self.loop: Loop | None = None
        """None until something imports asyncio, which takes longer than many a cell."""
        self.main = sys.modules["__main__"] = type(sys)("__main__")
        vars(self.main)["__builtins__"] = builtins
        self.hooks = ImportHooks()
        self.hooks.after("matplotlib.pyplot", outputs.hook_show)
        self.hooks.after("asyncio", lambda _: self.event_loop())
        self._thread = _thread.get_ident()
        self._flags = _AWAITS
        self._last: object = None
        self._shell: Shell | None = None
        self._why_plain = _MISSING
        self._looked = installs()
        """What `installs` gave at the last search for IPython."""
        if "asyncio" in sys.modules:
            self.event_loop()

    def event_loop(self) -> Loop:
        if not self.loop:
            with WithoutCwd():
                __import__("asyncio")  # Its hook comes back here.
                from .notebook_loop import Loop
            self.loop = self.loop or Loop(vars(self.main), self._thread)
        return self.loop

    def run(self, source: bytes) -> BaseException | None:
        """Raises what the cell raised, or gives it if IPython has shown it already."""
        self.count += 1
        needed = b"display" in source or b"IPython" in source or b"get_ipython" in source
        if shell := self._shell or self._take_up_ipython(needed):
            return shell.run_source(source)
        name = f"<cell {self.count}>"
        lines = io.StringIO(source.decode("utf-8-sig", "replace"), None).readlines()
        linecache.cache[name] = (len(source), None, [x.rstrip("\n") + "\n" for x in lines], name)
        try:
            tree = compile(source, name, "exec", _ast.PyCF_ONLY_AST | self._flags, True)
        except SyntaxError as error:
            unparsed = error
        else:
            self._run_plain(tree, name, quiet=source.rstrip().endswith(b";"))
            return None
        if shell := self._take_up_ipython(needed=True):
            return shell.run_source(source)
        if errors.is_magic(unparsed, lines):
            unparsed.msg = f"{unparsed.msg}: {self._why_plain}"
        raise unparsed

    def _run_plain(self, tree: Any, name: str, quiet: bool) -> None:
        last = None
        if tree.body and isinstance(tree.body[-1], _ast.Expr) and not quiet:
            last = compile(_ast.Expression(tree.body.pop().value), name, "eval", _AWAITS, True)
        body = compile(tree, name, "exec", self._flags, True)
        self._flags |= body.co_flags & _ANNOTATIONS
        try:
            value = self._evaluate(body, last)
        except NameError as error:
            if errors.names_ipython(error):
                error.args = (f"{error}: {self._why_plain}",)
            raise
        if value is not None:
            if vars(builtins).get("_") is self._last:  # Or it is gettext's.
                self._last = vars(builtins)["_"] = value
            self.outputs.value = repr(value)

    def _evaluate(self, body: Any, last: Any) -> Any:
        """A part that does not await runs outside the loop, where it may start one of its own."""
        names = vars(self.main)
        first, second = body.co_flags & _IS_COROUTINE, last and last.co_flags & _IS_COROUTINE
        if not (first or second):
            eval(body, names)
            return last and eval(last, names)

        async def both() -> Any:
            await eval(body, names)
            return await eval(last, names)

        loop = self.event_loop()
        loop.cell_awaits = True
        if first and second:
            return loop.run(both())
        if first:
            loop.run(eval(body, names))
            return last and eval(last, names)
        eval(body, names)
        return loop.run(eval(last, names))

    def _take_up_ipython(self, needed: bool) -> Shell | None:
        """Starts an IPython that a step has installed, once a copy of this process has done so.

        One that has failed is tried again only after an install, and for a cell that needs it.
        """
        if needed:
            forget_listings(imports=True)
        changed = self._looked != installs()
        if (changed or needed) if self._why_plain == _MISSING else (changed and needed):
            if _has_ipython():
                if self._survives_ipython(_START_SECONDS if needed else _UNASKED_SECONDS):
                    self._start_shell()
                elif not needed:
                    return None  # A cell that needs it will give it longer.
            self._looked = installs()  # Not if the cell's timeout came first.
        return self._shell

    def start_ipython(self, seconds: int = _START_SECONDS) -> None:
        """Starts the image's IPython, before any cell has variables to lose or a timeout."""
        if _has_ipython():
            _signal.alarm(seconds)  # If this dies, the agent starts a Python without it.
            self._start_shell()
            _signal.alarm(0)

    def _start_shell(self) -> None:
        earlier = set(sys.modules)
        try:
            with WithoutCwd():
                from .notebook_ipython import Shell

                self._shell = Shell.start(self)
        except (Exception, SystemExit) as error:
            self.blame_ipython(repr(error)[:200])
            for name in sys.modules.keys() - earlier:  # Or a mended one would meet these parts.
                if name.startswith(("IPython", "traitlets", f"{__package__}.notebook_displays")):
                    del sys.modules[name]
            return
        if self._last is not None and vars(builtins).get("_") is self._last:
            del vars(builtins)["_"]
            self._shell.recall(self._last)

    def _survives_ipython(self, seconds: int) -> bool:
        try:
            answer, tell = os.pipe()
            pid = os.fork()
        except OSError:
            return False
        if not pid:
            try:
                for standard in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), standard)
                _signal.signal(_signal.SIGALRM, _signal.SIG_DFL)
                self.start_ipython(seconds)
                os.write(tell, b"+" if self._shell else self._why_plain.encode())
            finally:
                os._exit(0)
        os.close(tell)
        self.blame_ipython()  # Unless it says otherwise.
        try:
            said = os.read(answer, 4096).decode()
        finally:
            os.close(answer)
            try:
                os.kill(pid, _signal.SIGKILL)
                os.waitpid(pid, 0)
            except OSError:  # A cell has had children reaped for it.
                pass
        if said not in ("", "+"):
            self._why_plain = said
        return said == "+"

    def blame_ipython(self, why: str = "it crashed or hung") -> None:
        self._why_plain = (
            f"this needs IPython, which could not be started ({why}); "
            "run `pip install --force-reinstall ipython` in a shell step, or mend the image"
        )


def _has_ipython() -> bool:
    with WithoutCwd():
        finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
        try:
            return any(each.find_spec("IPython", None) for each in finders)
        except Exception:  # From a finder that a cell added.
            return False
