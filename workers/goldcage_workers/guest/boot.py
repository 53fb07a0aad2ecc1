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

_BORROWED = ("_ctypes", "_socket", "errno", "select")


def boot(archive: str, kind: type[Agent] = Agent) -> None:
    try:
        orders.step_aside(archive)
        # No fork should find the agent's modules, and the agent needs no more of them.
        for name in [*sys.modules]:
            if name in _BORROWED or name.partition(".")[0] == __package__:
                loader.hidden[name] = sys.modules.pop(name)
        sys.path_importer_cache.pop(f"{archive}/{__package__}", None)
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
