"""Tells of what a cell raised, as Python would of a script, with or without IPython."""

from __future__ import annotations

import sys
import traceback

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType

_MACHINERY = (__package__, "IPython")
_NAMES_OF_IPYTHON = ("display", "get_ipython")


def exit_code(error: BaseException) -> int:
    """Gives the code with which a script would have exited."""
    if not isinstance(error, SystemExit):
        return 1
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 255
    say(error.code)
    return 1


def show(error: BaseException) -> None:
    """Prints the traceback on stderr."""
    first = _trim(error)
    try:
        # The built-in hook cannot show lines that are in no file.
        replaced = sys.excepthook is not sys.__excepthook__
        (sys.excepthook if replaced else traceback.print_exception)(type(error), error, first)
    except BaseException:
        say(type(error).__name__)


def describe(error: BaseException) -> tuple[str, str, str]:
    """Gives its name, message and traceback."""
    name, message, lines = type(error).__name__, "", []
    try:
        lines = traceback.format_exception(type(error), error, _trim(error))
        message = str(error)
    except BaseException:
        message = "<exception str() failed>"
    return name, message, "".join(lines)


def _trim(error: BaseException) -> TracebackType | None:
    """Leaves out the frames before the cell's, and those that only run or interrupt it."""
    entries, each = [], error.__traceback__
    while each:
        entries.append(each)
        each = each.tb_next
    names = (entry.tb_frame.f_code.co_filename for entry in entries)
    start = next((at for at, name in enumerate(names) if name.startswith("<cell ")), 0)
    first = None
    for entry in reversed(entries[start:]):
        scope = entry.tb_frame.f_globals
        package = str(scope.get("__package__") or scope.get("__name__")).partition(".")[0]
        if package not in _MACHINERY:
            entry.tb_next, first = first, entry
    error.__traceback__ = first
    return first


def is_magic(error: SyntaxError, lines: list[str]) -> bool:
    """Says whether a cell that is not Python looks like IPython's."""
    if "".join(lines).lstrip().startswith("%%"):
        return True
    number = error.lineno or 0
    line = lines[number - 1].strip() if 0 < number <= len(lines) else ""
    assigned = line.partition("=")[2].lstrip()
    return line.startswith(("%", "!", "?")) or line.endswith("?") or assigned.startswith(("%", "!"))


def names_ipython(error: NameError) -> bool:
    return any(error.args == (f"name {name!r} is not defined",) for name in _NAMES_OF_IPYTHON)


def say(words: object) -> None:
    try:
        print(words, file=sys.stderr)
    except Exception:
        return
