"""Loads modules that come as data rather than as files.

The host sends a session's code this way, so that no other sandbox pays for it. This file is also
the start of a jail's `sitecustomize`, so it imports nothing of ours.
"""

import marshal
import sys

Module = tuple[str, str, bytes, bytes]
"""A full name, the tag of the Python that compiled it, its code, and its source for any other."""

hidden: dict[str, object] = {}
"""Modules that are loaded, but were taken out of `sys.modules` so that no action finds them."""


def execute(modules: list[Module]) -> dict[str, object]:
    """Runs the modules in order, and returns the last one's globals.

    Each may import those before it.
    """
    for name, tag, code, source in modules:
        package, _, last = name.rpartition(".")
        module = sys.modules[name] = type(sys)(name)
        module.__package__ = package
        setattr(sys.modules.setdefault(package, type(sys)(package)), last, module)
        exec(marshal.loads(code) if tag == sys.implementation.cache_tag else source, vars(module))
    return vars(module)


def load(modules: list[Module]) -> dict[str, object]:
    """Executes a session's modules beside the `hidden` ones, and leaves none in `sys.modules`."""
    before = set(sys.modules)
    sys.modules.update(hidden)  # type: ignore[arg-type]
    last = execute(modules)
    for name in sys.modules.keys() - before:
        if name in hidden or name.startswith(f"{__package__}.session"):
            del sys.modules[name]
    return last
