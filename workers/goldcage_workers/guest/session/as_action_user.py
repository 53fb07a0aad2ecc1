"""Lends the agent the action's user and view of the files, and nothing more.

Background processes can change any path at any time, so root never walks one that they can
reach. They cannot signal or trace the agent meanwhile: it is outside their PID namespace.
"""

import os
import sys

from ..user import USER, WORK


class AsActionUser:
    """A context in which the agent has the action's user and root folder."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._outside = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
        self._finders = sys.meta_path
        os.setgroups([])

    def __enter__(self) -> None:
        # An import would now run the action's files, in a process that can become root again.
        sys.meta_path = []
        os.chroot(self._root)
        os.chdir(WORK)
        os.setresgid(USER, USER, 0)
        os.setresuid(USER, USER, 0)

    def __exit__(self, *_: object) -> None:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        os.fchdir(self._outside)
        os.chroot(".")
        sys.meta_path = self._finders
