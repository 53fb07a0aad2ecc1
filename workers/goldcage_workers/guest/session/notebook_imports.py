"""Keeps a session's Python abreast of what steps install, and tells of what cells import."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CWD = os.getcwd()
_SYSTEM = "/usr/lib/python3."
"""Folders that no installer adds modules to, and that are slow to list again."""
_heeded: set[tuple[str, float]] = set()


class ImportHooks:
    """Calls a function with a module as soon as a cell has imported it."""

    def __init__(self) -> None:
        self._hooks: dict[str, Callable[[Any], object]] = {}
        self._finding: set[str] = set()
        sys.meta_path.insert(0, self)

    def after(self, name: str, hook: Callable[[Any], object]) -> None:
        self._hooks[name] = hook

    def find_spec(self, name: str, *where: Any) -> Any:
        if name not in self._hooks or name in self._finding:
            return None
        self._finding.add(name)
        try:
            finders = (each for each in sys.meta_path if hasattr(each, "find_spec"))
            spec: Any = next(filter(None, (each.find_spec(name, *where) for each in finders)), None)
        finally:
            self._finding.discard(name)
        if not hasattr(spec and spec.loader, "exec_module"):
            return spec
        execute = spec.loader.exec_module

        def execute_and_tell(module: Any) -> None:
            execute(module)
            if module.__name__ == name and hasattr(module, _MARKS[name]):
                self._hooks[name](module)

        spec.loader.exec_module = execute_and_tell
        return spec


_MARKS = {
    "asyncio": "events",
    "matplotlib": "rcParams",
    "matplotlib.pyplot": "get_fignums",
    "numpy.random": "RandomState",
    "random": "SystemRandom",
}
"""What tells each module from a step's own file of the same name."""


class WithoutCwd:
    """Hides the working directory from our own imports, as a step may put a `token.py` there."""

    def __enter__(self) -> None:
        self._hidden = [(at, each) for at, each in enumerate(sys.path) if each in ("", CWD)]
        sys.path[:] = [each for each in sys.path if each not in ("", CWD)]

    def __exit__(self, *_: object) -> None:
        for at, each in self._hidden:
            sys.path.insert(at, each)


def search_first(path: bytes, moved: bytes | None) -> list[str]:
    """Heeds a cell's PYTHONPATH, as Python would have at its start. Gives the folders it adds."""
    parts = os.fsdecode(path).split(":") if path else []
    start = os.fsdecode(moved) if moved else CWD
    folders = (os.path.normpath(os.path.join(start, part)) for part in parts)
    added = [folder for folder in folders if folder not in sys.path]
    sys.path[:0] = added
    return added


def before_packages() -> int:
    return next((at for at, path in enumerate(sys.path) if "-packages" in str(path)), len(sys.path))


def forget_listings(imports: bool) -> None:
    """Another step may have written or installed a module since the last import."""
    site = sys.modules.get("site")
    own = site and site.ENABLE_USER_SITE and site.USER_SITE
    if site and own and own not in sys.path and os.path.isdir(own):
        # Where it would be, had `pip install --user` made it before this interpreter started.
        sys.path.insert(before_packages(), own)
    if site and imports:  # Only then, as looking adds a tenth to a small cell.
        for folder in [each for each in sys.path if str(each).endswith("-packages")]:
            _heed_new_pth_files(site, folder)
    for path, finder in list(sys.path_importer_cache.items()):
        if finder is None:
            del sys.path_importer_cache[path]
        elif not path.startswith(_SYSTEM) and hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()


def installs() -> int:
    """Gives a number that rises whenever `forget_listings` finds a folder of packages changed."""
    return len(_heeded)


def _heed_new_pth_files(site: Any, folder: str) -> None:
    """Python reads these only as it starts, and `pip install -e` works through one."""
    try:
        changed = os.stat(folder).st_mtime
        if (folder, changed) not in _heeded:
            _heeded.add((folder, changed))
            site.addsitedir(folder)
    except Exception:
        return
