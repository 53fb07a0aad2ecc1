"""A jail's `sitecustomize`, once MODULES is filled in. Importing each would cost twice as much."""

import marshal
import sys

MODULES: list[tuple[str, str, bytes, bytes]] = []
"""As in `late`. The last is `entry`."""


def _main() -> None:
    for name, tag, code, source in MODULES:
        package, _, last = name.rpartition(".")
        module = sys.modules[name] = type(sys)(name)
        module.__package__ = package
        setattr(sys.modules.setdefault(package, type(sys)(package)), last, module)
        exec(marshal.loads(code) if tag == sys.implementation.cache_tag else source, vars(module))
    module.enter()


if __name__ == "sitecustomize":
    _main()
