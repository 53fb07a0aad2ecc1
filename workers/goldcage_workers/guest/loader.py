"""Loads a session's code, which the host sends, so that no other sandbox pays for it."""

import marshal
import sys

Module = tuple[str, str, bytes, bytes]
"""A name, the tag of the Python that compiled it, its code, and its source for any other."""

hidden: dict[str, object] = {}
"""Modules that are loaded, but were taken out of `sys.modules` so that no action finds them."""


def load(modules: list[Module]) -> dict[str, object]:
    """Each may import those before it. Returns the last one's globals."""
    before = set(sys.modules)
    sys.modules.update(hidden)  # type: ignore[arg-type]
    package = f"{__package__}.session"
    for name, tag, code, source in modules:
        module = sys.modules[f"{package}.{name}"] = type(sys)(f"{package}.{name}")
        module.__package__ = package
        exec(marshal.loads(code) if tag == sys.implementation.cache_tag else source, vars(module))
    for name in sys.modules.keys() - before:
        if name in hidden or name.startswith(package):
            del sys.modules[name]
    return vars(module)
