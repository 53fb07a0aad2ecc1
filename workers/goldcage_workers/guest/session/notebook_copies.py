"""Makes a restored Python its own: its environment, and its global random generators."""

from __future__ import annotations

import marshal
import os
import sys
from builtins import open  # noqa: UP029  A cell may leave a mock in its place.

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .notebook_imports import ImportHooks

_GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state", "set_bit_generator"),
}
"""Each module's function that gives its generator's state, and those that set it."""
_STATES_KEPT = 8


class Generator:
    """A module's global generator. Its state cannot tell if it was seeded, so calls are watched."""

    def __init__(self, module: Any) -> None:
        self._seeded = False
        self._seed = module.seed
        self._unseeded_states: list[object] = []
        getter, *setters = _GENERATORS[module.__name__]
        _watch(module, "seed", self._after_seed)
        _watch(module, getter, self._after_get)
        for name in setters:
            _watch(module, name, self._after_set)

    def reseed(self) -> None:
        if not self._seeded:
            self._seed()

    def _after_seed(self, given: object, _: object) -> None:
        self._seeded = given is not None

    def _after_get(self, _: object, state: object) -> None:
        if not self._seeded:
            self._unseeded_states = [state, *self._unseeded_states][:_STATES_KEPT]

    def _after_set(self, given: object, _: object) -> None:
        """A library may seed it for a moment, and then put back what it found."""
        self._seeded = not any(given is state for state in self._unseeded_states)


class Renewal:
    """Carries out what the agent asks for after a restore."""

    def __init__(self, hooks: ImportHooks) -> None:
        self._generators: dict[str, Generator] = {}
        for name in _GENERATORS:
            hooks.after(name, self._take_up)
            if hasattr(sys.modules.get(name), "seed"):
                self._take_up(sys.modules[name])

    def apply(self, fd: int) -> None:
        with open(fd, "rb") as file:
            changes, copy = marshal.load(file)
        for name, value in changes.items():
            if value is None:
                os.environb.pop(name, None)
            else:
                os.environb[name] = value
        if b"TZ" in changes:
            __import__("time").tzset()
        if not copy:
            return
        if ssl := sys.modules.get("_ssl"):  # OpenSSL notices a fork only by the process's id.
            ssl.RAND_add(os.urandom(48), 48)
        for generator in self._generators.values():
            generator.reseed()

    def _take_up(self, module: Any) -> None:
        self._generators[module.__name__] = Generator(module)


def _watch(module: Any, name: str, tell: Callable[[object, object], None]) -> None:
    """Has `tell` called with the first argument and the result of each call of the function."""
    real = getattr(module, name, None)
    if real is None:
        return

    def watched(*args: Any, **keywords: Any) -> Any:
        result = real(*args, **keywords)
        first = args[0] if args else next((v for k, v in keywords.items() if k != "version"), None)
        tell(first, result)
        return result

    # So that help() and pickle take it for the module's own.
    watched.__name__ = watched.__qualname__ = name
    watched.__module__, watched.__doc__ = module.__name__, real.__doc__
    vars(watched)["__wrapped__"] = real
    setattr(module, name, watched)
