"""Lends the agent an action's user, working directory and view of the files, and nothing more.

An image's links, and a session's background processes, can lead any path anywhere. So the agent
walks an action's paths only in here.
"""

import os
import sys

from . import accounts
from .accounts import USUAL, Account
from .paths import open_folder
from .protocol import Refusal
from .user import WORK
from .view import View

_AGENTS_OWN = (b"/dev/", b"/proc/", b"/run/", b"/sys/")


class InView:
    """A context in which the view is the agent's root folder."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._finders = sys.meta_path

    def __enter__(self) -> None:
        self._outside = os.open("/", os.O_RDONLY | os.O_DIRECTORY)
        # An import would now run the action's files, in a process with all the agent's powers.
        sys.meta_path = []
        os.chroot(self._view.root)
        os.chdir("/")

    def __exit__(self, *_: object) -> None:
        os.fchdir(self._outside)
        os.close(self._outside)
        os.chroot(".")
        sys.meta_path = self._finders


class AsActionUser(InView):
    """A context in which the agent also has an action's user and working directory.

    Making one finds the user, and makes the folder if it is missing. That, and entering it, may
    raise `Refusal`.
    """

    def __init__(self, view: View, user: bytes, cwd: bytes) -> None:
        super().__init__(view)
        self.account: Account = USUAL
        self.cwd = cwd
        self.private = cwd == WORK.encode() and view.has_own(WORK)
        """Whether the working directory is a mount of its own, with nothing of the image's."""
        if user != accounts.USUAL_NAME:
            self._find(user)
        if not self.private:
            self._make_cwd()
            with self:  # So that an action which could not enter it never begins.
                pass

    def __enter__(self) -> None:
        super().__enter__()
        uid, gid, groups = self.account.ids
        os.setgroups(groups)
        os.setresgid(gid, gid, 0)
        os.setresuid(uid, uid, 0)
        try:
            os.chdir(self.cwd)
        except OSError as error:
            self.__exit__()
            raise self._unusable(error) from None

    def __exit__(self, *_: object) -> None:
        os.setresuid(0, 0, 0)
        os.setresgid(0, 0, 0)
        super().__exit__()

    def claim_work(self) -> None:
        """Gives a new /work to this user, as git trusts no other's folder. All may write there."""
        if self.account is not USUAL and self._view.has_own(WORK):
            os.chown(self._view.root + WORK, *self.account.ids[:2])
            os.chmod(self._view.root + WORK, 0o1777)

    def _find(self, user: bytes) -> None:
        if not self._view.writable:
            raise Refusal("only 'sandbox' may run in a kernel that is shared; leave user out")
        try:
            with InView(self._view):
                self.account = accounts.find(user)
        except LookupError as error:
            raise Refusal(str(error)) from None

    def _make_cwd(self) -> None:
        parts = self.cwd.split(b"/")
        try:
            with InView(self._view):
                for count in range(2, len(parts) + 1):
                    if not os.path.lexists(path := b"/".join(parts[:count])):
                        self._make(path)
        except OSError as error:
            raise self._unusable(error) from None

    def _make(self, path: bytes) -> None:
        # From inside its parent, as a background process may put links on the way.
        above, name = os.path.split(path)
        os.chdir(above)
        # The agent writes in these as root, and some outlast the action.
        if not self._view.writable or (os.getcwdb() + b"/").startswith(_AGENTS_OWN):
            self._make_as_the_user(name)
            return
        os.mkdir(name)
        fd = open_folder(name)
        try:
            os.fchown(fd, *self.account.ids[:2])
        finally:
            os.close(fd)

    def _make_as_the_user(self, name: bytes) -> None:
        os.setegid(self.account.ids[1])
        os.seteuid(self.account.uid)
        try:
            os.mkdir(name)
        finally:
            os.seteuid(0)
            os.setegid(0)

    def _unusable(self, error: OSError) -> Refusal:
        shown = self.cwd.decode(errors="replace")[:120]
        return Refusal(
            f"the cwd {shown!r} cannot be used: {error.strerror}; give another, such as {WORK}"
        )
