"""The archive's `sitecustomize`: loads the agent and boots it.

`zipimport` reads each module twice over, which was a tenth of a sandbox's whole cost. So the
archive also holds all the agent's code in one piece, for the Python that it was compiled by.
"""

import marshal
import sys

PACKAGE = "goldcage_guest"


class _Finder:
    """Imports the agent's modules from their precompiled code."""

    def __init__(self, code: dict[str, object]) -> None:
        self._code = code
        self.get_data = _zip.get_data

    def find_spec(self, name: str, *_: object) -> object:
        if name not in self._code:
            return None
        origin = f"{_zip.archive}/{name.replace('.', '/')}.py"
        spec = type(__spec__)(name, self, origin=origin, is_package=name == PACKAGE)  # type: ignore
        spec.has_location = True
        return spec

    def create_module(self, spec: object) -> None:
        return None

    def exec_module(self, module: object) -> None:
        exec(self._code.pop(module.__name__), vars(module))  # type: ignore


def _main() -> None:
    finders = sys.meta_path.copy()
    try:
        code = marshal.loads(_zip.get_data(f"{sys.implementation.cache_tag}.code"))
    except OSError:
        code = {}
    sys.meta_path.insert(0, _Finder(code))  # type: ignore
    boot = __import__(f"{PACKAGE}.boot").boot.boot
    sys.meta_path[:] = finders
    boot(_zip.archive)


if __name__ == "sitecustomize":
    _zip = globals()["__loader__"]
    _main()
