"""Starts the agent on standard input, in a sandbox whose scratch space is /tmp.

The runtime runs `python3 SCRIPT` with our archive on PYTHONPATH, and the archive's
`hook` calls `boot`. The agent never returns from it. An action's process does, when
this interpreter is the image's own and so can run the script.
"""

import os
import sys

from . import loader, orders
from .agent import Agent
from .init import Resume
from .view import READ_ONLY

IMAGE_VARIABLE = "GOLDCAGE_IMAGE"
"""Where the action's image is mounted, if it is not the root."""
SYSTEM_VARIABLE = "GOLDCAGE_SYSTEM"
"""What becomes of the image, in `view`'s words, if it is not to stay read-only."""
OUT_VARIABLE = "GOLDCAGE_OUT"
"""The descriptor to answer on, if standard input goes only one way."""
PASSED_FD = 3
PASSED_ARCHIVE = f"/proc/self/fd/{PASSED_FD}"
"""Where the archive is, if it came as a descriptor."""

_BORROWED = ("_ctypes", "_socket", "errno", "select")


class _Remembered:
    """A module's loader that has the module's source at hand, and needs no file."""

    def __init__(self, source: bytes) -> None:
        self._source = source

    def get_data(self, _: str) -> bytes:
        return self._source


def _close_archive() -> None:
    """gVisor cannot restore a sandbox that holds a passed descriptor.

    The source of `orders` is all that the agent still reads from the archive.
    """
    source = orders.__loader__.get_data(f"{PASSED_ARCHIVE}/{__package__}/orders.py")  # type: ignore
    orders.__loader__ = _Remembered(source)  # type: ignore[assignment]
    os.close(PASSED_FD)


def boot(archive: str, kind: type[Agent] = Agent) -> None:
    try:
        orders.step_aside(archive)
        # No fork should find the agent's modules, and the agent needs no more of them.
        for name in [*sys.modules]:
            if name in _BORROWED or name.partition(".")[0] == __package__:
                loader.hidden[name] = sys.modules.pop(name)
        sys.path_importer_cache.pop(f"{archive}/{__package__}", None)
        if archive == PASSED_ARCHIVE:
            _close_archive()
        image = os.environ.get(IMAGE_VARIABLE, "/")
        system = os.environ.get(SYSTEM_VARIABLE, READ_ONLY)
        agent = kind(image=image, scratch="/tmp", system=system, resumable=image == "/")
        agent.set_stage()
        agent.serve(0, int(os.environ.get(OUT_VARIABLE, 0)))
    except Resume:
        return
    except BaseException as error:
        os.write(2, f"the agent failed: {error!r}\n".encode())
        os._exit(1)
    os._exit(0)
