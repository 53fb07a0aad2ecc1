"""Reads, replaces and copies a file's extended attributes in `user.`, for the calls on files."""

import errno
import os

from ..protocol import MAX_ATTRIBUTE_BYTES, MAX_ATTRIBUTES

_PREFIX = "user."


def read(path: bytes, follow: bool) -> list[tuple[bytes, bytes]]:
    """Gives those that can be read, by name, and passes over any that is past the limits."""
    try:
        names = _names(path, follow)
    except OSError:
        return []
    found, room = [], MAX_ATTRIBUTE_BYTES
    for name in names[:MAX_ATTRIBUTES]:
        try:
            value = os.getxattr(path, name, follow_symlinks=follow)
        except OSError:
            continue
        if len(name) + len(value) <= room:
            room -= len(name) + len(value)
            found.append((name, value))
    return found


def replace(fd: int, wanted: dict[bytes, bytes]) -> None:
    """Raises `OSError`. The old ones go first, as a file has little room for them."""
    try:
        old = _names(fd, True)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        old = []
    for name in old:
        os.removexattr(fd, name)
    for name, value in wanted.items():
        os.setxattr(fd, name, value)


def copy(source: int, target: int) -> None:
    """Raises `OSError`, unless it is that one of the two mounts has no attributes at all."""
    try:
        for name in _names(source, True):
            os.setxattr(target, name, os.getxattr(source, name))
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise


def _names(file: bytes | int, follow: bool) -> list[bytes]:
    names = os.listxattr(file, follow_symlinks=follow)
    return sorted(os.fsencode(name) for name in names if name.startswith(_PREFIX))
