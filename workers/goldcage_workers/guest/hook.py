"""The archive's `sitecustomize`, where it follows the text of `loader`: boots the agent.

The modules come in two pieces, and are run in order. To import each would cost some seven system
calls, as every lock reads the clock, and a new gVisor kernel has no quick way to it.
"""

import marshal
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .loader import Module, execute

PACKAGE = "goldcage_guest"


def _piece(name: str) -> "list[Module]":
    try:
        data = _zip.get_data(f"{name}.{sys.implementation.cache_tag}")
    except OSError:
        data = _zip.get_data(f"{name}.source")
    return marshal.loads(data)  # type: ignore[no-any-return]


if __name__ == "sitecustomize":
    _zip = globals()["__loader__"]
    _boot = execute(_piece("boot"))["boot"]
    _boot(_zip.archive, lambda: execute(_piece("agent"))["Agent"])  # type: ignore[operator]
