"""A session's shells. Each script is a new bash, which loads its shell's state and then saves it.

So no script can leave a shell waiting or dead. shell.bash does the work inside bash.
"""

import os

from .. import linux
from ..as_action_user import AsActionUser, InView
from ..command import Environment
from ..protocol import Refusal
from ..view import SCRIPTS, View

START = f"{SCRIPTS}/.shell.bash"
"""Where the host puts shell.bash."""
FOLDER = f"{SCRIPTS}/.shells"
MAX_MB = 32
"""For the states of all of a session's shells together."""

_GONE = f"{FOLDER}/gone"
"""Stays empty. A shell whose own folder has gone is put here."""
_END = b"\0.end\0\0"


def prepare(view: View) -> None:
    """Gives the states a place of their own, so that neither they nor a full disk stop a step."""
    os.mkdir(folder := view.root + FOLDER)
    flags = linux.NO_SUID | linux.NO_DEV
    linux.mount("shells", folder, "tmpfs", flags, f"mode=755,size={MAX_MB << 20}")
    os.mkdir(view.root + _GONE, 0o555)


def state_of(view: View, as_user: AsActionUser, name: bytes) -> bytes:
    """Brings a shell's state up to date, and gives its path. Raises `Refusal`.

    The state is code, so each user has shells of its own.
    """
    folder = b"%s/%d" % (FOLDER.encode(), as_user.account.uid)
    try:
        with InView(view):
            if not os.path.lexists(folder):
                os.mkdir(folder, 0o700)
                os.lchown(folder, *as_user.account.ids[:2])
    except OSError as error:
        raise Refusal(f"the shell has nowhere to keep its state: {error.strerror}") from None
    with as_user:
        commit(state := folder + b"/" + name)
    return state


def commit(state: bytes) -> None:
    """Takes what the last script saved, unless it was cut short or is still being written."""
    try:
        fd = os.open(state + b",new", os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
        try:
            end = os.pread(fd, len(_END), max(0, os.fstat(fd).st_size - len(_END)))
        finally:
            os.close(fd)
        if end == _END:
            os.rename(state + b",new", state)
    except OSError:
        return


def environment(state: bytes, usual: Environment, own: Environment, *, saves: bool) -> Environment:
    """Gives the variables to start bash with, in place of `own`, which are the step's.

    `usual` are those that a step has if it gives none. Without `saves`, the state is only read.
    Raises `Refusal`.
    """
    if b"POSIXLY_CORRECT" in usual | own or b"posix" in usual.get(b"SHELLOPTS", b""):
        raise Refusal(
            "a shell cannot remember if the env starts bash in POSIX mode; use `set -o posix`"
        )
    # Set aside, so that bash can tell them from those that the shell remembers.
    aside = {
        b"__goldcage_own_" + name if _is_variable(name) else name: value
        for name, value in own.items()
    }
    return aside | {
        b"BASH_ENV": START.encode(),
        b"__goldcage_bash_env": usual.get(b"BASH_ENV", b""),
        b"__goldcage_state": state,
        b"__goldcage_gone": _GONE.encode(),
        b"__goldcage_saves": b"yes" if saves else b"",
    }


def _is_variable(name: bytes) -> bool:
    """Bash passes any other name on untouched."""
    return name.isascii() and name.decode().isidentifier()
