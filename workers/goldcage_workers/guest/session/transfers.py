"""Answers the host's calls on a session's files."""

import os

from .. import inputs, protocol, trees
from ..as_action_user import AsActionUser
from ..loop import Exchange
from ..paths import create, file_at_fault
from ..trees import Failure
from ..view import View
from . import attributes
from .calls import name_file, perform


def call(
    link: Exchange,
    view: View,
    verb: str,
    path: bytes,
    most: int,
    others: list[bytes],
    user: bytes,
    cwd: bytes,
) -> None:
    number, at = 0, ""
    if verb in ("upload", "download"):
        trees.prepare()
    try:
        with AsActionUser(view, user, cwd):
            if verb == "upload":
                inputs.unpack(link, path)
            elif verb == "write":
                _write(link, path, others)
            else:
                perform(link, verb, path, most, others)
    except Failure as failure:
        number, at = failure.number, failure.name
    finally:
        if verb in ("write", "upload") and link.last[0] != protocol.WITHDRAW:
            link.skip_input()
    if at not in ("", "."):
        name_file(link, at, protocol.UNREADABLE)
    link.send(protocol.DONE, bytes([number]))


def _write(link: Exchange, path: bytes, others: list[bytes]) -> None:
    """If there are `others`, they are a flag and then each attribute's name and value."""
    fd = create(path)
    try:
        inputs.fill(link, os.dup(fd))
        if others:
            with file_at_fault:
                attributes.replace(fd, dict(zip(others[1::2], others[2::2], strict=True)))
    finally:
        os.close(fd)
