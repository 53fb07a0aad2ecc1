"""The first code in a jail: gives up root, and waits for the order that says what to become."""

import os
import sys

from .. import orders
from ..user import become_user

HOME_FD = 4
"""The folder that this code is loaded from, which is in no action's view."""
VIEW = "/mnt"
"""Where the action's view is, if this interpreter is not its image's own."""


def enter() -> None:
    try:
        home = os.environ["PYTHONPATH"]
        orders.step_aside(home)
        for name in [*sys.modules]:
            if name == "_ctypes" or name.startswith(orders.__package__):
                del sys.modules[name]
        if home.startswith(VIEW):
            os.chroot(VIEW)
        become_user(orders.FD)
        os.close(HOME_FD)
    except BaseException as error:  # Python would report it and go on, as root.
        try:
            os.write(orders.FD, repr(error).encode())
        finally:
            os._exit(1)
    orders.follow()
