"""Starts the agent on standard input, in a sandbox whose scratch space is /tmp.

The runtime runs `python3 SCRIPT` with our archive on PYTHONPATH, and the archive's
`hook` calls `boot`. The agent never returns from it. An action's process does, when
this interpreter is the image's own and so can run the script.

Init is forked before the rest of the agent is loaded, as each action copies all that init holds.
It has `select` and `protocol` for a session's sake: in the view it may import nothing.
"""

import os
import select  # noqa: F401
import sys

from . import linux, loader, orders, protocol  # noqa: F401
from .init import Init, Resume
from .view import READ_ONLY, View

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .agent import Agent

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


def boot(archive: str, load: "Callable[[], type[Agent]]") -> None:
    try:
        orders.step_aside(archive)
        for name in [*sys.modules]:  # No action should find them.
            if name in _BORROWED or name.partition(".")[0] == __package__:
                loader.hidden[name] = sys.modules.pop(name)
        sys.path_importer_cache.pop(f"{archive}/{__package__}", None)
        image = os.environ.get(IMAGE_VARIABLE, "/")
        if image != "/":  # They listed our own folders, whose times may be the image's too.
            for finder in filter(None, sys.path_importer_cache.values()):
                finder.invalidate_caches()  # type: ignore[attr-defined, unused-ignore]
        place = image, "/tmp", os.environ.get(SYSTEM_VARIABLE, READ_ONLY)
        linux.name_c_library()
        view = View(*place)
        init = Init(view.root)
        sys.modules.update(loader.hidden)  # type: ignore[arg-type]
        agent = load()(*place, held=(view, init))
        if archive == PASSED_ARCHIVE:  # gVisor cannot restore a sandbox that holds it.
            os.close(PASSED_FD)
        agent.serve(0, int(os.environ.get(OUT_VARIABLE, 0)))
    except Resume:
        return
    except BaseException as error:
        os.write(2, f"the agent failed: {error!r}\n".encode())
        os._exit(1)
    os._exit(0)
