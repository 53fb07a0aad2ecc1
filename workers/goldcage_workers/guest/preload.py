"""Imports the modules that an image names, before a script or a session's first cell.

It runs as the action, in whatever Python 3 the image has, so it stands alone.
"""

import os
import sys
from importlib.machinery import PathFinder, all_suffixes

VARIABLE = "GOLDCAGE_PRELOAD"
"""The modules, with commas between. As a variable of the image's, it goes wherever that does."""

_READ_AT_IMPORT = ("matplotlibrc", ".env")
"""Files that well-known modules look for in the working directory."""


def load() -> None:
    """Imports them in silence. One that fails is left for the script to import, and to hear why."""
    names = os.environ.get(VARIABLE, "").replace(",", " ").split()
    if not names or _hides_a_module():
        return
    streams = [os.dup(standard) for standard in range(3)]
    null = os.open(os.devnull, os.O_RDWR)
    for standard in range(3):
        os.dup2(null, standard)
    os.close(null)
    for name in names:
        try:
            __import__(name)
            sys.stdout.flush()
            sys.stderr.flush()
        except BaseException:
            continue
    for standard, fd in enumerate(streams):
        os.dup2(fd, standard)
        os.close(fd)


def came_too_soon() -> bool:
    """Says whether the files that are now in the working directory could have changed an import."""
    both = os.path.realpath(os.environ.get("HOME", "/")), os.getcwd()
    at_home = os.path.commonpath(both) in both
    return at_home or any(map(os.path.lexists, _READ_AT_IMPORT)) or _hides_a_module()


def _hides_a_module() -> bool:
    """Says whether the working directory has its own module by the name of an installed one."""
    cwd, suffixes = os.getcwd(), tuple(all_suffixes())
    elsewhere = [folder for folder in sys.path if folder not in ("", cwd)]
    try:
        entries = list(os.scandir())
    except OSError:
        return False
    for entry in entries:
        if entry.name.endswith(suffixes) or _is_package(entry):
            name = entry.name.partition(".")[0]
            if name.isidentifier() and PathFinder.find_spec(name, elsewhere):
                return True
    return False


def _is_package(entry: "os.DirEntry[str]") -> bool:
    return os.path.isfile(entry.name + "/__init__.py") if entry.name.isidentifier() else False
